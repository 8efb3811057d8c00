# Two images: `service`, the default, and `runner`, which measures on a GPU.

FROM python:3.11-slim AS python
ENV PATH=/opt/poolbench/bin:$PATH PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1


FROM python AS runner
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ git make \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home runner
RUN python -m venv /opt/poolbench && pip install torch==2.13.0
COPY . /src
RUN pip install "/src[inspect]"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER runner
WORKDIR /home/runner
ENTRYPOINT ["sh", "/src/deploy/nightly.sh"]
CMD ["--device", "cuda"]


FROM python AS build
WORKDIR /src
# The libraries come first, so that a change of the code reuses their layer.
COPY pyproject.toml .
RUN python -m venv /opt/poolbench
RUN pip install "pip>=25.1" && pip install --group service
COPY . .
RUN pip install --no-deps .


FROM python AS service
COPY --from=build /opt/poolbench /opt/poolbench
ENV POOLBENCH_LISTEN_HOST=0.0.0.0 POOLBENCH_LISTEN_PORT=8000
# nobody
USER 65534:65534
EXPOSE 8000
CMD ["poolbench", "serve"]
