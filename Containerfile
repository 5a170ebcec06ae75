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
RUN npm run pack:addon -- --this-arch && npm run build && node scripts/notices.js
# The links named haproxy and nginx serve pods whose `command` still names those programs.
RUN lib=/usr/local/lib/apilb && mkdir -p /out$lib/dist /out/usr/local/bin /out/usr/local/sbin /out/usr/sbin \
    && cp -R package.json LICENSE prebuilds /out$lib/ \
    && cp dist/apilb* dist/THIRD-PARTY-NOTICES.txt /out$lib/dist/ \
    && cp deploy/entrypoint.sh /out/usr/local/bin/docker-entrypoint.sh \
    && ln -s $lib/dist/apilb.cjs /out/usr/local/bin/apilb \
    && for name in local/bin/haproxy local/bin/nginx local/sbin/haproxy sbin/haproxy sbin/nginx; \
       do ln -s /usr/local/bin/docker-entrypoint.sh /out/usr/$name || exit; done \
    && chmod -R a+rX /out && chmod a+x /out$lib/dist/apilb.cjs /out/usr/local/bin/docker-entrypoint.sh

FROM ${BASE}
LABEL org.opencontainers.image.title=apilb \
      org.opencontainers.image.description="The load balancer between a Kubernetes node and its kube-apiservers" \
      org.opencontainers.image.licenses=Apache-2.0
USER 0
# For the entry point. BusyBox's setpriv is not util-linux's.
RUN if command -v setcap && setpriv --version; then :; \
    elif command -v apt-get; then apt-get update && apt-get install -y --no-install-recommends libcap2-bin util-linux \
        && rm -rf /var/lib/apt/lists/*; \
    elif command -v apk; then apk add --no-cache libcap setpriv; \
    else echo 'BASE needs setcap and setpriv, or apt-get or apk to install them' >&2; exit 1; fi
COPY --from=build /out/usr/ /usr/
RUN cp "$(command -v setpriv)" /usr/local/lib/apilb/ && setcap cap_dac_override=p /usr/local/lib/apilb/setpriv
USER 65532:65532
ENTRYPOINT ["docker-entrypoint.sh"]
CMD []
