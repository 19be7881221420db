# Serves the exported model in ./model with the light install. In a checkout:
#
#   lingtext export --workdir=run --output=model
#   docker build --file packaging/Dockerfile --tag classifier .
#   docker run --publish 127.0.0.1:8000:8000 --env LINGTEXT_TOKEN --stop-timeout 65 classifier --workers=2
#
# A model with an encoder needs the whole package: install '.[encoder,serve]', and copy pyproject.toml too.
# Mount a volume at /home/lingtext to keep the compiled kernels between containers.
FROM python:3.11-slim AS build
WORKDIR /source
COPY setup.cfg constraints.txt README.md LICENSE ./
COPY configs configs
COPY lingtext lingtext
COPY packaging packaging
RUN python -m venv /venv && /venv/bin/pip install --constraint constraints.txt './packaging/predict[serve]'

FROM python:3.11-slim
RUN useradd --create-home --uid 1000 lingtext
COPY --from=build /venv /venv
COPY --chown=lingtext model /model
USER 1000
EXPOSE 8000
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["/venv/bin/lingtext", "serve", "--workdir=/model", "--host=0.0.0.0"]
