# LocalStack, the example app's queues on it, and a worker:
#   docker compose -f localstack-compose.yml up --build
#   docker compose -f localstack-compose.yml exec worker sqsjobs dispatch ProcessOrder '{"order_id": 42}'
name: sqsjobs

x-app: &app
  build:
    context: .
    dockerfile: infra/Dockerfile
  environment:
    AWS_ENDPOINT_URL: http://localstack:4566
    AWS_ACCESS_KEY_ID: test
    AWS_SECRET_ACCESS_KEY: test
    AWS_DEFAULT_REGION: us-east-1
    SQSJOBS_APP: shop
    SQSJOBS_BUCKET: sqsjobs-payloads

services:
  localstack:
    # The last release that starts without an account. Later ones need LOCALSTACK_AUTH_TOKEN.
    image: ${LOCALSTACK_IMAGE:-localstack/localstack:4.14.0}
    ports:
      - 127.0.0.1:4566:4566
    environment:
      LOCALSTACK_AUTH_TOKEN: ${LOCALSTACK_AUTH_TOKEN:-}
      SQS_ENDPOINT_STRATEGY: path
      # Behave as SQS does.
      SQS_ENABLE_MESSAGE_RETENTION_PERIOD: 1
      SQS_DELAY_PURGE_RETRY: 1
      SQS_DELAY_RECENTLY_DELETED: 1

  provision:
    <<: *app
    command: [provision]
    depends_on:
      localstack:
        condition: service_healthy # the image has its own check

  worker:
    <<: *app
    command: [work, --schedule]
    stop_grace_period: 35s # Docker's own 10 s would cut --grace short
    restart: unless-stopped
    depends_on:
      provision:
        condition: service_completed_successfully
