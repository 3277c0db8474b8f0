# syntax=docker/dockerfile:1
# A worker. From the root of this repository:
#   docker build --platform linux/amd64 -f infra/Dockerfile --build-context app=../myapp -t myapp .
ARG PYTHON=3.13

# The example app, unless --build-context names another.
FROM scratch AS app
COPY examples/demo /

FROM python:${PYTHON}-slim
# tini passes signals on to the worker, and reaps what a killed job leaves behind.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home worker

# Such as [django,encryption]
ARG EXTRAS=""
COPY pyproject.toml README.md /opt/sqsjobs/
COPY sqsjobs /opt/sqsjobs/sqsjobs
RUN pip install --no-cache-dir "/opt/sqsjobs${EXTRAS}"

WORKDIR /app
COPY --from=app --exclude=**/.* . .
RUN if [ -f requirements.txt ]; then pip install --no-cache-dir -r requirements.txt; fi

USER 10001
ENV PYTHONUNBUFFERED=1
ENTRYPOINT ["tini", "--", "sqsjobs"]
CMD ["work"]
