"""A server on loopback that answers the real `qai-hub` client, with the real emulator in place of its boards."""

import argparse
import email
import io
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import h5py
from qai_hub import public_api_pb2 as pb
from qai_hub.util.dataset_entries_converters import dataset_entries_to_h5, h5_to_dataset_entries

from pytest_qnnval import Binary
from pytest_qnnval.checks.inputs import read_inputs
from testbed.bench import open_bench
from testbed.rigs.boards import table

TOKEN = "s3cret-t0ken-of-the-tests"
BOARDS = {
    "SA8650 (Proxy)": ["chipset:qualcomm-sa8650p-proxy", "soc-model:43"],
    "SA8775P ADP": ["chipset:qualcomm-sa8775p", "soc-model:52"],
    "QCS8550 (Proxy)": ["chipset:qualcomm-qcs8550-proxy", "soc-model:43"],
    "SA8295P ADP": ["chipset:qualcomm-sa8295p"],
}

MISHAPS = ("dropped after", "504 after", "cut in headers", "cut in body", "stall")
"""Each comes after the request has had its effect."""


class Hub:
    """Its attributes are what a test can look at, and the faults that it can set."""

    def __init__(self, folder):
        self.folder, self.blobs, self.jobs, self.requests, self.uploads = folder, {}, {}, [], []
        self.refuse = lambda method, path: None
        """Gives the HTTP status with which a request is refused."""
        self.retry_after = None
        """The seconds of pause that a refusal asks for."""
        self.mishap = lambda method, path: None
        """Gives one of MISHAPS, which befalls a request that is not refused."""
        self.thaw = threading.Event()
        """Ends the stalls."""
        self.state = lambda job: None
        """Gives the state that a job stays in, in place of running."""
        self.alter = lambda job, outputs: outputs
        self.most_iterations = 10_000
        self.inference_seconds = 0
        """What an inference counts for against `--max_profiler_time`."""
        self.runtimes = ("2.47", "2.51")
        self._numbers, self._results, self._board = itertools.count(1), {}, ThreadPoolExecutor(2)
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub, self.url = self, f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.thaw.set()
        self._server.shutdown()
        self._server.server_close()
        self._board.shutdown(cancel_futures=True)

    def table(self, name="hub", **keys):
        return table(name, **{"transport": "ai-hub", "soc": "SA8650", "api_url": self.url, "token": TOKEN, **keys})

    def answer(self, method, path, query, body):
        """A message for a path of the API, or None if there is no such thing."""
        match method, *path:
            case "GET", "devices":
                boards = [
                    pb.Device(name=name, os="14", attributes=["os:android", "framework:qnn", *attributes])
                    for name, attributes in BOARDS.items()
                ]
                return pb.DeviceList(devices=[each for each in boards if query.get("name", [each.name]) == [each.name]])
            case "GET", "frameworks":
                releases = (pb.Framework(name="QAIRT", api_version=v, full_version=f"{v}.0.1") for v in self.runtimes)
                return pb.FrameworkList(frameworks=releases)
            case "POST", "models" | "datasets" as kind:
                self.uploads.append(kind)
                return pb.CreateUpdateResponse(id=f"{kind[0]}{next(self._numbers)}")
            case "GET", "models", name, "multipart_upload":
                parts = pb.FileMultipartUploadURL(urls=[f"{self.url}/blobs/{name}"], max_part_size=1 << 30)
                return pb.FileUploadResponse(multipart_url=parts)
            case "GET", "datasets", name, "upload_url":
                return pb.FileUploadResponse(
                    url=pb.FileUploadURL(url=f"{self.url}/blobs/{name}", file_field_name="file")
                )
            case ("POST", "models", name, "multipart_upload") | ("PATCH", "datasets", name):
                return pb.CreateUpdateResponse(id=name)
            case "GET", "models", name if name in self.blobs:
                return pb.Model(model_id=name, model_type=pb.MODEL_TYPE_QNN_CONTEXT_BINARY)
            case "GET", "datasets", name if name in self.blobs:
                return pb.Dataset(dataset_id=name, permanent=True)
            case "GET", "datasets", name, "download_data":
                return pb.FileDownloadResponse(
                    url=pb.FileDownloadURL(url=f"{self.url}/blobs/{name}", filename="data.h5")
                )
            case "POST", "jobs":
                name = f"j{next(self._numbers)}"
                job = self.jobs[name] = pb.Job.FromString(body).inference_job
                job.inference_job_id, job.job_state = name, self.state(job) or pb.JOB_STATE_UNSPECIFIED
                if not job.job_state:
                    self._results[name] = self._board.submit(self._run, job)
                return pb.CreateUpdateResponse(id=name)
            case "GET", "jobs", name:
                return self._status(name)
            case "GET", "jobs", name, "result":
                result = self._results[name].result() if name in self._results else pb.InferenceJobResult()
                return pb.JobResult(inference_job_result=result)
        return None

    def _status(self, name):
        state, reason = self.jobs[name].job_state, "the board caught a cold"
        if running := self._results.get(name):
            has_failed = running.done() and running.exception()
            ended = pb.JOB_STATE_FAILED if has_failed else pb.JOB_STATE_DONE
            state, reason = ended if running.done() else pb.JOB_STATE_RUNNING_INFERENCE, repr(has_failed)
        return pb.Job(inference_job=pb.InferenceJob(inference_job_id=name, job_state=state, failure_reason=reason))

    def _run(self, job):
        parser = argparse.ArgumentParser(exit_on_error=False)
        for option in ("--qairt_version", "--qnn_options", "--max_profiler_iterations"):
            parser.add_argument(option)
        parser.add_argument("--max_profiler_time", type=int, default=600)
        options = parser.parse_args(job.options.split())
        assert options.qairt_version in self.runtimes
        graph = dict(each.split("=") for each in options.qnn_options.split(";")).get("context_enable_graphs")
        (folder := self.folder / job.inference_job_id).mkdir()
        (folder / "model.bin").write_bytes(self.blobs[job.model.model_id])
        with h5py.File(io.BytesIO(self.blobs[job.dataset.dataset_id])) as file:
            given = h5_to_dataset_entries(file)
        inputs = [dict(zip(given, arrays, strict=True)) for arrays in zip(*given.values(), strict=True)]
        result, binary = pb.InferenceJobResult(output_dataset_id=job.inference_job_id), Binary("model.bin", graph=graph)
        with open_bench(folder) as qnn:
            build = (context := qnn.test_run.context).load(binary)
            if job.is_profiling_on:
                count = min(int(options.max_profiler_iterations), self.most_iterations)
                if self.inference_seconds:
                    count = min(count, int(options.max_profiler_time / self.inference_seconds))
                launch = context.executor(build).timings(build.shipped, read_inputs(context, inputs, build), count)
                times = {"all_execution_times": map(round, launch.execute_us), "cold_load_time": round(launch.load_us)}
                result.detail.CopyFrom(pb.ProfileDetail(major_version=1, minor_version=2, **times))
                return result
            results = qnn.run(binary, inputs=inputs, dequantize=True)
        outputs = {spec.name: [each[spec.name] for each in results] for spec in build.shipped.graph.outputs}
        with h5py.File(written := io.BytesIO(), "w") as file:
            dataset_entries_to_h5(self.alter(job, outputs), file)
        self.blobs[job.inference_job_id] = written.getvalue()
        return result


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _send(self, status, body=b"", kind="text/plain"):
        hub = self.server.hub
        if self._mishap == "stall":
            hub.thaw.wait()
        if self._mishap in ("stall", "dropped after"):
            return
        if self._mishap == "504 after":
            status, body, kind = 504, b"", "text/plain"
        self.send_response(status)
        self.send_header("Content-Type", kind)
        if self._mishap == "cut in headers":
            self.flush_headers()
            return
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", "1")
        if status >= 400 and hub.retry_after:
            self.send_header("Retry-After", hub.retry_after)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if self._mishap == "cut in body" else body)

    def _serve(self):
        hub, url = self.server.hub, urlsplit(self.path)
        path, body = url.path.strip("/").split("/"), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        hub.requests.append((self.command, url.path))
        status = hub.refuse(self.command, url.path)
        self._mishap = None if status else hub.mishap(self.command, url.path)
        if status:
            self._send(status, f"refused, for {self.headers['Authorization']}".encode())
        elif path[0] == "blobs":
            if self.command == "POST":
                form = email.message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode() + body)
                body = form.get_payload()[-1].get_payload(decode=True)
            if self.command != "GET":
                hub.blobs[path[1]] = body
            self._send(200, hub.blobs[path[1]] if self.command == "GET" else b"")
        elif self.headers["Authorization"] != f"token {TOKEN}":
            self._send(401)
        elif (message := hub.answer(self.command, path[2:], parse_qs(url.query), body)) is None:
            self._send(404)
        else:
            self._send(200, message.SerializeToString(), "application/x-protobuf")

    do_GET = do_POST = do_PUT = do_PATCH = _serve
