import csv
from pathlib import Path

import pytest

from pytest_qnnval.config.per_device import for_device
from pytest_qnnval.config.settings import Settings
from pytest_qnnval.config.socs import find_soc, soc_by_name
from pytest_qnnval.errors import UsageError

from .environment import sample

LAB = """
default = "emulator"
[sdks]
new = "${NEW_SDK}"
[devices.emulator]
transport = "local"
soc = 52
[devices.phone]
transport = "adb"
serial = "${PHONE_SERIAL}"
soc = "SM8650"
tags = ["hil"]
[devices.ride]
transport = "ssh"
host = "ride"
port = "${RIDE_PORT}"
password = " pa$${word} "
soc = "SA8775"
tags = ["hil", "car"]
"""


def read(text):
    Path("devices.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Settings(None, Path.cwd())


def test_without_a_file_there_is_one_emulator():
    (choice,) = Settings(None, Path.cwd()).select()
    assert (choice.name, choice.members[0].chip.name) == ("emulator", "SA8650")


def test_a_variable_is_needed_only_when_its_device_is_selected(monkeypatch):
    assert [choice.name for choice in read(LAB).select()] == ["emulator"]
    with pytest.raises(UsageError, match=r"'phone'.*PHONE_SERIAL"):
        read(LAB).select(["hil"])
    monkeypatch.setenv("PHONE_SERIAL", "abc")
    monkeypatch.setenv("RIDE_PORT", "2200")
    phone, ride = (choice.members[0] for choice in read(LAB).select(["hil", "phone"]))
    assert (phone.serial, ride.port, ride.password) == ("abc", 2200, " pa${word} ")
    assert "word" not in repr(ride)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("defualt = 'a'", "Did you mean 'default'"),
        (LAB + "timout = 3", "Did you mean 'timeout'"),
        (LAB + "serial = 'x'", "'serial' is a key of adb"),
        ("[devices.a]\ntransport = 'local'\nsoc = 'SA8560'", "not a known SoC"),
        ("[devices.a]\ntransport = 'local'", "missing required field `soc`"),
        ("[devices.a]\ntransport = 'local'\nsoc = 52\ntimeout = -1", "timeout"),
        ("[devices.a]\ntransport = 'ssh'\nsoc = 52", "needs a host"),
        ("[devices.a]\ntransport = 'local'\nsoc = 52\nenv = {'A; rm' = 'x'}", "not a variable name"),
        (
            "[devices.a]\ntransport='local'\nsoc=52\npool='p'\n[devices.b]\ntransport='local'\nsoc=57\npool='p'",
            "one SoC",
        ),
        ('sdk = "C:\\qairt\\2.47"', "single quotes"),
        ("default = 'a'".encode("utf-16"), "save it as UTF-8"),
        ("\n", "is empty"),
        ("p_points = [0]", "no non-zero P"),
    ],
)
def test_errors_name_their_cause(text, message):
    with pytest.raises(UsageError, match=message):
        read(text).select()


def test_untidy_files_read_like_clean_ones(monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    text = (
        "\ufeff[devices.a]\r\n\r\ntransport = ' SSH '\r\nsoc = 'sa8650p'\r\nhost = 'h'\r\nkey_file = '~\\keys\\id'\r\n"
    )
    device = read(text.replace("~\\", "~/")).device("a")
    assert (device.transport, device.chip.name, device.key_file) == ("ssh", "SA8650", "/home/someone/keys/id")
    assert read(text).device("a").key_file == device.key_file


def test_values_by_device(monkeypatch):
    monkeypatch.setenv("RIDE_PORT", "22")
    ride = read(LAB).device("ride")
    assert for_device({"SA8650": 1, "sa8775": 2, "car": 3, "ride": 4}, ride, "x") == 4
    assert for_device({"SA8650": 1, "sa8775": 2, "car": 3}, ride, "x") == 3
    assert for_device({"SA8650": 1, "sa8775": 2}, ride, "x") == 2
    assert for_device({"SA8650": 1}, ride, "x") == 1
    with pytest.raises(UsageError, match="different entries"):
        for_device({"hil": 1, "car": 2}, ride, "x")


def test_a_soc_with_two_numbers():
    assert find_soc(93).name == find_soc(35).name == "QCM6490"


def test_the_soc_table_agrees_with_another_projects():
    rows = csv.reader(sample("soc_table/litert_supported_soc.csv").read_text().splitlines()[1:])
    shared = [(soc, arch, model) for _, name, arch, model, _ in rows if (soc := soc_by_name(name))]
    assert len(shared) > 12
    assert all((f"v{soc.arch}", str(soc.model)) == (arch, model) for soc, arch, model in shared)
