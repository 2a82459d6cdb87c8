# An image of both programs and nothing else. From the project's root:
#
#     docker build --file deploy/Dockerfile --tag myrmex .
#
# With static programs at hand in bin/, add `--target prebuilt`, which pulls no image.

FROM scratch AS base
# There is no shell to create directories with. A new volume takes its owner from these.
COPY --chown=65532:65532 deploy/keep /data/.keep
COPY --chown=65532:65532 deploy/keep /tmp/.keep
USER 65532:65532
ENV PATH=/usr/local/bin MYRMEX_DATA=/data
EXPOSE 7443
CMD ["myrmex", "--help"]

FROM base AS prebuilt
COPY bin/myrmex bin/myrmex-node /usr/local/bin/

FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN deploy/build-static

FROM base
COPY --from=build /source/bin/ /usr/local/bin/
