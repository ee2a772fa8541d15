# Puts a Redis of your own in place of the stack's. The containers must be able to reach it.
#
#   RSC_REDIS=redis://HOST:6379 docker compose -f compose.yaml -f compose.outside-redis.yaml up -d

x-outside: &outside
  environment:
    RSC_REDIS: ${RSC_REDIS:?set it to the URL of your Redis}

# A second file cannot remove a service. It can give it no container, and no image to pull.
x-left-out: &left-out
  deploy: {replicas: 0}
  image: rsc-coordinator:${IMAGE_TAG:-local}
  pull_policy: never

services:
  coordinator-1: *outside
  coordinator-2: *outside
  coordinator-3: *outside
  publisher: *outside
  consumer-1: *outside
  consumer-2: *outside
  rscctl: *outside
  redis-1: *left-out
  redis-2: *left-out
  redis-3: *left-out
