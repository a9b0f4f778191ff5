# Run `make secrets` once, then `docker compose up --build --scale worker=2`. See docs/deployment.md.
name: temporec

x-temporec: &temporec
  image: temporec:0.3.0.dev0
  pull_policy: never  # `init` builds it. Were every service to, they would collide on the tag.
  init: true
  restart: unless-stopped

x-quiet: &quiet
  MLFLOW_DISABLE_TELEMETRY: "true"
  DO_NOT_TRACK: "true"
  MLFLOW_MODEL_CATALOG_URI: ""

x-s3: &s3
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_ACCESS_KEY_ID: temporec
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?run make secrets}
  AWS_DEFAULT_REGION: us-east-1

x-events: &events
  TEMPOREC_EVENT_STORE: postgresql://temporec:${POSTGRES_PASSWORD:?run make secrets}@postgres:5432/events

x-airflow-environment: &airflow-environment
  <<: [*quiet, *s3, *events]
  TEMPOREC_HOME: /var/lib/temporec
  TEMPOREC_STORE: s3://temporec/store
  TEMPOREC_MLFLOW_UI: http://127.0.0.1:5000
  MLFLOW_TRACKING_URI: http://mlflow:5000
  AIRFLOW_HOME: /var/lib/temporec/airflow
  AIRFLOW__API__BASE_URL: http://127.0.0.1:8080
  AIRFLOW__API__DEFAULT_WRAP: "true"
  AIRFLOW__API__SECRET_KEY: ${AIRFLOW_API_SECRET:?run make secrets}
  # Keeps a refusal in sight, however far the trigger form is scrolled, and hides the badge of the
  # triggerer, which no task here needs.
  AIRFLOW__API__THEME: >-
    {"globalCss": {"[role=dialog]:has([data-testid=trigger-dag-submit]) .chakra-alert__root":
    {"position": "sticky !important", "top": "0", "zIndex": "10"},
    "div:has(> .chakra-heading) + .chakra-stack > [data-testid=state-badge]:nth-child(3):nth-last-child(2)":
    {"display": "none !important"}}}
  AIRFLOW__API_AUTH__JWT_SECRET: ${AIRFLOW_JWT_SECRET:?run make secrets}
  AIRFLOW__CELERY__BROKER_URL: redis://:${REDIS_PASSWORD:?run make secrets}@redis:6379/0
  AIRFLOW__CELERY__WORKER_CONCURRENCY: "1"
  AIRFLOW__CORE__EXECUTION_API_SERVER_URL: http://airflow-api-server:8080/execution/
  AIRFLOW__CORE__EXECUTOR: CeleryExecutor
  AIRFLOW__CORE__FERNET_KEY: ${AIRFLOW_FERNET_KEY:?run make secrets}
  AIRFLOW__CORE__LOAD_EXAMPLES: "false"
  # The audit log keeps even a trigger that the form refused for its password.
  AIRFLOW__CORE__SENSITIVE_VAR_CONN_NAMES: conf
  AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /var/lib/temporec/passwords.json
  AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS: admin:admin
  AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST: >-
    [{"name": "temporec", "classpath": "pipeline.orchestration.bundle.TemporecBundle", "kwargs": {}}]
  AIRFLOW__DAG_PROCESSOR__PARSING_PROCESSES: "1"
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql://temporec:${POSTGRES_PASSWORD:?run make secrets}@postgres:5432/airflow
  AIRFLOW__LOGGING__BASE_LOG_FOLDER: /var/log/airflow
  # A dead worker's task is retried after this silence. Airflow's own default is five minutes.
  AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT: "40"
  # A task may wait a day for a free worker. By default it is failed after about half an hour.
  AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT: "86400"
  # A worker often misses a task's exit, and then idles until the next heartbeat is due.
  AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL: "1"
  AIRFLOW__WORKERS__MAX_FAILED_HEARTBEATS: "15"

x-airflow: &airflow
  <<: *temporec
  environment: *airflow-environment
  volumes:
    - ${TEMPOREC_PROJECT:-./project}:/project:ro
    - airflow-logs:/var/log/airflow

x-checked: &checked
  interval: 10s
  timeout: 30s
  retries: 5
  start_period: 120s

# These checks import Airflow, and no service waits for them.
x-checked-seldom: &checked-seldom
  <<: *checked
  interval: 60s

services:
  postgres:
    image: postgres:17.5-bookworm
    user: postgres
    restart: unless-stopped
    environment:
      POSTGRES_USER: temporec
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make secrets}
      POSTGRES_DB: airflow
    configs:
      - source: mlflow-database
        target: /docker-entrypoint-initdb.d/mlflow.sql
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      <<: *checked
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, temporec, --dbname, airflow]

  redis:
    image: redis:7.4.2-bookworm
    user: redis
    restart: unless-stopped
    command: [sh, -c, 'exec redis-server --appendonly yes --requirepass "$$REDISCLI_AUTH"']
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?run make secrets}
    volumes: [redis:/data]
    healthcheck:
      <<: *checked
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]

  # Beside its S3 port SeaweedFS always opens a gRPC port, which asks for no key. So it has no network, and
  # the service `s3` passes requests on to its S3 socket.
  seaweedfs:
    image: chrislusf/seaweedfs:4.18
    user: "1000:1000"
    restart: unless-stopped
    network_mode: none
    entrypoint: [weed]
    command: >-
      server -s3 -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3.localSocket=/data/s3.sock -s3.port.iceberg=0
      -master.telemetry=false -master.peers=none -master.volumeSizeLimitMB=1024 -volume.max=0
    environment: *s3
    volumes: [s3:/data]
    healthcheck: &s3-checked
      <<: *checked
      test: [CMD, wget, -q, -O, /dev/null, http://127.0.0.1:8333/healthz]

  s3:
    image: alpine/socat:1.8.0.0
    user: "1000:1000"
    restart: unless-stopped
    entrypoint: [socat]
    command: TCP4-LISTEN:8333,fork,reuseaddr,nodelay,backlog=128 UNIX-CONNECT:/data/s3.sock
    volumes: ["s3:/data:ro"]
    depends_on:
      seaweedfs: {condition: service_healthy}
    healthcheck: *s3-checked

  init:
    <<: *airflow
    build:
      context: .
      args:
        EXTRAS: ${TEMPOREC_EXTRAS:-cluster}
    pull_policy: build
    restart: "no"
    command:
      - sh
      - -ec
      - |
        python -c "import s3fs; s3fs.S3FileSystem().makedirs('temporec', exist_ok=True)"
        python - <<END
        import os, psycopg
        with psycopg.connect(os.environ["TEMPOREC_EVENT_STORE"], dbname="airflow", autocommit=True) as server:
            if ("events",) not in server.execute("SELECT datname FROM pg_database"):
                server.execute("CREATE DATABASE events")
        END
        airflow db migrate
    depends_on:
      postgres: {condition: service_healthy}
      s3: {condition: service_healthy}

  mlflow:
    <<: *temporec
    command: >-
      mlflow server --host 0.0.0.0 --port 5000 --workers 1 --artifacts-destination s3://temporec/mlflow
      --allowed-hosts mlflow:5000,127.0.0.1:5000,localhost:5000
    environment:
      <<: [*quiet, *s3]
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg://temporec:${POSTGRES_PASSWORD:?run make secrets}@postgres:5432/mlflow
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: [127.0.0.1:5000:5000]
    depends_on:
      init: {condition: service_completed_successfully}
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5000/health')"]

  airflow-api-server:
    <<: *airflow
    command:
      - sh
      - -ec
      - |
        (umask 077; printf '{"admin": "%s"}' "$$ADMIN_PASSWORD" > /var/lib/temporec/passwords.json)
        exec airflow api-server --host 0.0.0.0 --port 8080
    environment:
      <<: *airflow-environment
      ADMIN_PASSWORD: ${AIRFLOW_ADMIN_PASSWORD:?run make secrets}
    ports: [127.0.0.1:8080:8080]
    depends_on:
      init: {condition: service_completed_successfully}
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/execution/health')"]

  airflow-dag-processor:
    <<: *airflow
    command: airflow dag-processor
    depends_on:
      init: {condition: service_completed_successfully}
    healthcheck:
      <<: *checked-seldom
      test: [CMD, airflow, jobs, check, --job-type, DagProcessorJob, --local]

  airflow-scheduler:
    <<: *airflow
    command: airflow scheduler --skip-serve-logs
    depends_on:
      airflow-api-server: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck:
      <<: *checked-seldom
      test: [CMD, airflow, jobs, check, --job-type, SchedulerJob, --local]

  worker:
    <<: *airflow
    command: python -P -m pipeline.orchestration.preloaded celery worker --skip-serve-logs
    depends_on:
      airflow-api-server: {condition: service_healthy}
      mlflow: {condition: service_healthy}
      redis: {condition: service_healthy}
    healthcheck:
      <<: *checked-seldom
      test:
        - CMD-SHELL
        - celery --app airflow.providers.celery.executors.celery_executor.app inspect ping -d "celery@$$(hostname)"

  serve:
    <<: *temporec
    command: temporec serve --host 0.0.0.0 --port 8000
    environment:
      <<: [*quiet, *s3, *events]
      MLFLOW_TRACKING_URI: http://mlflow:5000
      TEMPOREC_STORE: s3://temporec/store  # for the catalogue, the rules and POST /forget
      TEMPOREC_HOME: /var/lib/temporec
      TEMPOREC_TOKEN: ${TEMPOREC_TOKEN:?run make secrets}
      TEMPOREC_ADMIN_TOKEN: ${TEMPOREC_ADMIN_TOKEN:-}
      TEMPOREC_WRITE_KEY: ${TEMPOREC_WRITE_KEY:-}
      TEMPOREC_SIGNING_SECRET: ${TEMPOREC_SIGNING_SECRET:-}
      TEMPOREC_CONSOLE_PASSWORD: ${TEMPOREC_CONSOLE_PASSWORD:-}
      TEMPOREC_MLFLOW_UI: http://127.0.0.1:5000  # for the console's links
      FORWARDED_ALLOW_IPS: ${FORWARDED_ALLOW_IPS:-127.0.0.1}  # the proxies that may name a page's address
    volumes: ["${TEMPOREC_PROJECT:-./project}:/project:ro"]
    ports: [127.0.0.1:8000:8000]
    depends_on:
      mlflow: {condition: service_healthy}
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/openapi.json')"]

configs:
  mlflow-database:
    content: CREATE DATABASE mlflow;

volumes:
  airflow-logs:
  postgres:
  redis:
  s3:
