# Postgres and the service. `--profile gpu` adds the nightly runner. See docs/deploying.md.
name: poolbench

x-lasting: &lasting
  restart: unless-stopped
  logging:
    driver: local # It rotates, as the default driver does not.

services:
  db:
    <<: *lasting
    image: postgres:17
    environment:
      POSTGRES_USER: poolbench
      POSTGRES_DB: poolbench
      POSTGRES_PASSWORD: &password ${POSTGRES_PASSWORD:?choose a password and put it in .env}
    volumes:
      - database:/var/lib/postgresql/data
    networks: [database]
    shm_size: 256mb
    healthcheck:
      # Over TCP: the server that sets up a new volume answers only on a socket, and then stops.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=poolbench]
      interval: 5s
      start_period: 60s

  service:
    <<: *lasting
    build:
      context: .
      target: service
    environment:
      # The password is no part of the URL, where some characters would need escaping.
      POOLBENCH_DB: postgresql://poolbench@db/poolbench
      PGPASSWORD: *password
    ports:
      - ${POOLBENCH_PUBLISH:-127.0.0.1:8000}:8000
    networks: [default, database]
    depends_on:
      db:
        condition: service_healthy
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - |
          import http.client, os, sys
          service = http.client.HTTPConnection("127.0.0.1", int(os.environ["POOLBENCH_LISTEN_PORT"]))
          service.request("GET", "/readyz")
          sys.exit(service.getresponse().status != 200)
      interval: 10s
      timeout: 5s
      start_period: 60s

  # It runs a repository's code, so it gets a token and no way to the database.
  runner:
    <<: *lasting
    profiles: [gpu]
    build:
      context: .
      target: runner
    init: true
    environment:
      # Compose would demand a required variable even without the profile, so the runner checks these itself.
      POOLBENCH_REPOSITORY: ${POOLBENCH_REPOSITORY:-}
      POOLBENCH_TOKEN: ${POOLBENCH_TOKEN:-}
      POOLBENCH_NIGHTLY_AT: ${POOLBENCH_NIGHTLY_AT:-02:00}
      POOLBENCH_SERVER: http://service:8000
      TINI_KILL_PROCESS_GROUP: 1 # A stop reaches poolbench, and not only its shell.
    volumes:
      - runner:/home/runner
    depends_on:
      service:
        condition: service_healthy
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

networks:
  database:
    internal: true

volumes:
  database:
  runner:
