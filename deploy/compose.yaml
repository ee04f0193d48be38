# Temporal, Postgres, Redis and workers on one machine:
#   export POSTGRES_PASSWORD=... ANTHROPIC_API_KEY=...
#   docker compose -f deploy/compose.yaml up --build --wait
# This Temporal is the development server, which has one node and no authentication.
name: helix

services:
  temporal:
    image: temporalio/temporal:${TEMPORAL_TAG:-latest}
    command:
      - server
      - start-dev
      - --ip=0.0.0.0
      - --db-filename=/home/temporal/temporal.db
      # Owners take turns in a task queue. See docs/how-to/flow-control.md.
      - --dynamic-config-value=matching.enableFairness=true
      - --dynamic-config-value=matching.enableMigration=true
    ports: ["127.0.0.1:7233:7233", "127.0.0.1:8233:8233"]
    volumes: ["temporal:/home/temporal"]
    healthcheck:
      test: [CMD, temporal, operator, cluster, health]
      interval: 2s
      retries: 30
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: helix
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose one of letters and digits}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, helix]
      interval: 2s
      retries: 30
    restart: unless-stopped

  # It carries only token deltas and wake-ups, so it keeps nothing.
  redis:
    image: redis:8
    command: [redis-server, --save, ""]
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30
    restart: unless-stopped

  worker:
    image: ${IMAGE:-helix-app}:${HELIX_VERSION:-v1}
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        APP: ${APP:-examples/expenses.py}
    environment:
      HELIX_VERSION: ${HELIX_VERSION:-v1}
      HELIX_TEMPORAL: temporal:7233
      HELIX_STORE: postgresql://helix:${POSTGRES_PASSWORD}@postgres/helix
      HELIX_STREAM: redis://redis/0
      ANTHROPIC_API_KEY:
      OPENAI_API_KEY:
    depends_on:
      temporal: { condition: service_healthy }
      postgres: { condition: service_healthy }
      redis: { condition: service_healthy }
    deploy:
      replicas: ${WORKERS:-2}
    init: true
    # Longer than the 30 s that a worker gives its activities.
    stop_grace_period: 45s
    restart: unless-stopped

networks:
  default:
    name: helix
    # rollout.sh makes each version's workers a project of their own, which joins this network.
    external: ${JOIN_NETWORK:-false}

volumes:
  temporal:
  postgres:
