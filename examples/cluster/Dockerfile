# From the project's root:
#
#   docker build -f examples/cluster/Dockerfile -t shardfs .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cp "$(scripts/build-deb)" /shardfs.deb

FROM debian:bookworm-slim
COPY --from=build /shardfs.deb /tmp/
RUN apt-get update \
    && apt-get install -y --no-install-recommends /tmp/shardfs.deb \
    && rm -rf /tmp/shardfs.deb /var/lib/apt/lists/*
ENTRYPOINT ["shardfs"]
