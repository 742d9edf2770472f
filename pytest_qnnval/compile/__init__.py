"""From a model to cached context binaries."""
