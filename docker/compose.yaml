# Three workers on one machine, to try scaling and failover. Its Kafka keeps one copy of the data
# and has no authentication, so every port is published on loopback only.
name: belfry

x-settings: &settings
  BELFRY_KAFKA__BOOTSTRAP: kafka:19092
  BELFRY_KAFKA__PARTITIONS: "12"
  BELFRY_HTTP__PUBLIC_URL: http://127.0.0.1:8080
  BELFRY_CALLERS__ADMIN__KEY: ${BELFRY_API_KEY:?Set it to a long random key}
  BELFRY_CALLERS__ADMIN__SCOPES: admin
  BELFRY_PROVIDERS__MAILPIT__KIND: smtp
  BELFRY_PROVIDERS__MAILPIT__HOST: mailpit
  BELFRY_PROVIDERS__MAILPIT__PORT: "1025"
  BELFRY_PROVIDERS__MAILPIT__TLS: none
  BELFRY_PROVIDERS__MAILPIT__SENDER: Belfry <belfry@example.com>

x-worker: &worker
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  restart: unless-stopped
  stop_grace_period: 120s
  depends_on: [kafka, mailpit]
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - from urllib.request import urlopen; urlopen('http://127.0.0.1:8080/readyz')
    interval: 5s
    start_period: 60s

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LISTENERS: WORKERS://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: WORKERS://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: WORKERS:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: WORKERS
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"

  mailpit:
    image: axllent/mailpit:v1.27
    restart: unless-stopped
    ports: ["127.0.0.1:8025:8025"]

  worker-1:
    <<: *worker
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["worker-1:/data"]
    environment:
      <<: *settings
      BELFRY_KAFKA__INSTANCE_ID: worker-1
      BELFRY_HTTP__ADVERTISED_URL: http://worker-1:8080

  worker-2:
    <<: *worker
    ports: ["127.0.0.1:8081:8080"]
    volumes: ["worker-2:/data"]
    environment:
      <<: *settings
      BELFRY_KAFKA__INSTANCE_ID: worker-2
      BELFRY_HTTP__ADVERTISED_URL: http://worker-2:8080

  worker-3:
    <<: *worker
    ports: ["127.0.0.1:8082:8080"]
    volumes: ["worker-3:/data"]
    environment:
      <<: *settings
      BELFRY_KAFKA__INSTANCE_ID: worker-3
      BELFRY_HTTP__ADVERTISED_URL: http://worker-3:8080

volumes:
  kafka:
  worker-1:
  worker-2:
  worker-3:
