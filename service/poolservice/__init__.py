"""The result format, verdicts, the store and the REST API. Never imports torch.

Import from the modules, so that each command pays only for what it uses:

    run_format.parse_run(json_bytes) -> Run, and Run.to_json()
    measurements.measurements(run.results, run.machine) -> time, GB/s, share of bandwidth, ratio to torch
    analysis.paired.judge_pairs(log_ratios) -> verdicts, and which cases need more pairs
    compare.pair.compare_pair(run) -> Comparison of a paired run; needs no store
    store.open_store(url) -> Store, with add_run(run), create_token(name, project=, ...), close()
    compare.stored.compare_run(store, project, run_id) -> Comparison of one stored run, dirty or not
    compare.stored.compare_commits(store, project, head, base=, machine=) -> Comparison

`pooldash.server.serve(store, host=, port=, on_ready=)` serves the API and the pages, and calls
`on_ready(url)` once it listens. Whatever the user can put right is an `errors.ServiceError`.
"""
