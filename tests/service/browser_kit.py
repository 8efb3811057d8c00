"""Driving the pages in Chromium. conftest.py has the fixtures `chromium` and `tab`."""

from contextlib import contextmanager

from playwright.sync_api import expect

expect.set_options(timeout=30_000)


@contextmanager
def watched_tab(chromium, address, **options):
    """Yield a tab, and its console errors, dialogs and requests to other hosts."""
    tab = chromium.new_page(base_url=address, **options)
    faults = []
    tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
    tab.on("pageerror", faults.append)
    tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    tab.on("request", lambda sent: sent.url.startswith((f"{address}/", "data:")) or faults.append(sent.url))
    try:
        yield tab, faults
    finally:
        tab.close()


def drawn_points(tab):
    tab.wait_for_selector(".chart[data-drawn]")
    tab.locator(".plot").scroll_into_view_if_needed()
    return tab.locator(".scatterlayer .trace:has(.point)")


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def point_at(tab, point):
    """Plotly notes the pointer only now and then, so move until it answers."""
    x, y = centre(point)
    tab.mouse.move(x - 2, y)
    tab.mouse.move(x, y, steps=2)
    expect(tab.locator(".hovertext")).to_have_count(1)
    return x, y


def sign_in(tab, token):
    tab.get_by_label("Token").fill(token)
    tab.get_by_label("Token").press("Enter")
    expect(tab.get_by_role("button", name="Sign out")).to_be_visible()
