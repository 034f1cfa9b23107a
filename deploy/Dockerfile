# A worker for Dataflow, Flink or Spark. It installs the wheel that the launcher would ship, which
# names the launcher's versions. In the launcher's environment, from the root of the repository:
#   mkdir -p dist && python -m pipeline.shipping dist
#   docker build -f deploy/Dockerfile -t IMAGE --build-arg PYTHON=3.14 --build-arg BEAM=2.79.0 dist
ARG PYTHON
ARG BEAM
FROM apache/beam_python${PYTHON}_sdk:${BEAM}

ARG BEAM
COPY tokenbeam-*.whl /wheels/
# This fails if BEAM is not the launcher's version.
RUN pip install --no-cache-dir /wheels/tokenbeam-*.whl "apache-beam[gcp]==${BEAM}"
