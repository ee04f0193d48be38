# A worker for one app. From the repository's root:
#   docker build -f deploy/Dockerfile --build-arg APP=examples/expenses.py -t helix-app:v1 .
FROM python:3.13-slim AS build
COPY . /src
RUN python -m venv /opt/helix && /opt/helix/bin/pip install --no-cache-dir /src

FROM python:3.13-slim
RUN useradd --uid 10001 --user-group --create-home helix
COPY --from=build /opt/helix /opt/helix
ARG APP=examples/expenses.py
WORKDIR /app
COPY ${APP} app.py
ENV PATH=/opt/helix/bin:$PATH PYTHONUNBUFFERED=1 HELIX_DATA_DIR=/tmp/helix
USER 10001:10001
EXPOSE 8080
HEALTHCHECK --interval=10s --start-period=60s \
    CMD ["python", "-c", "from urllib.request import urlopen; urlopen('http://127.0.0.1:8080/readyz')"]
# No shell stands between the worker and SIGTERM.
ENTRYPOINT ["helix"]
CMD ["worker", "app.py", "--host", "0.0.0.0", "--port", "8080", "--log-format", "json"]
