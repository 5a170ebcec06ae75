# Any image with Node 20 or later and npm. The addon is compiled on it, so it suits that image's C library.
ARG BASE=docker.io/library/node:24-slim

FROM ${BASE} AS build
USER 0
RUN if command -v g++ && command -v make && command -v python3; then :; \
    elif command -v apt-get; then apt-get update && apt-get install -y --no-install-recommends g++ make python3; \
    elif command -v apk; then apk add --no-cache g++ linux-headers make python3; \
    else echo 'BASE needs g++, make and python3, or apt-get or apk to install them' >&2; exit 1; fi
WORKDIR /src
COPY package.json package-lock.json .npmrc ./
RUN npm ci --ignore-scripts --no-audit --no-fund
COPY . .
RUN npm run pack:addon && npm run build && node scripts/notices.js \
    && mkdir -p /out/lib/apilb/dist /out/bin \
    && cp -R package.json LICENSE prebuilds /out/lib/apilb/ \
    && cp dist/apilb.cjs dist/THIRD-PARTY-NOTICES.txt /out/lib/apilb/dist/ \
    && ln -s ../lib/apilb/dist/apilb.cjs /out/bin/apilb \
    && chmod -R a+rX /out && chmod a+x /out/lib/apilb/dist/apilb.cjs

FROM ${BASE}
LABEL org.opencontainers.image.title=apilb \
      org.opencontainers.image.description="The load balancer between a Kubernetes node and its kube-apiservers" \
      org.opencontainers.image.licenses=Apache-2.0
COPY --from=build /out/ /usr/local/
USER 65532:65532
ENTRYPOINT ["apilb"]
CMD ["run", "--config", "/etc/apilb/config.yaml"]
