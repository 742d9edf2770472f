"""HTP configs as people write them."""

UNTIDY = """\ufeff{
  // tuned for the bench\r
  "graphs": {"graph_names": ["digits"], "O": 3.0, "vtcm_mb": 4, "hvx_threads": 2, "finalize_config": {"P": 2},},
  "devices": [{"soc_id": 52, "dsp_arch": "V73", "pd_session": "unsigned", /* default */ "device_id": 0},],
}"""
WRAPPER = (
    '{"backend_extensions": {"shared_library_path": "libQnnHtpNetRunExtensions.so", "config_file_path": "htp.json"}}'
)
