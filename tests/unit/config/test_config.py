import csv
from pathlib import Path

import pytest

from pytest_qnnval.config.device import DeviceConfig
from pytest_qnnval.config.per_device import for_device
from pytest_qnnval.config.pools import ALIKE_KEYS
from pytest_qnnval.config.settings import Settings
from pytest_qnnval.config.socs import find_soc, soc_by_name
from pytest_qnnval.errors import UsageError
from tests.environment import sample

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


DEVICE = "[devices.a]\ntransport = 'x'\nsoc = 52\n"
ABSURD = {
    "dotted key": (".".join("a" * 60_000) + " = 1", "more than 20 parts"),
    "quoted dotted key": (" . ".join(['"=,#"'] * 60_000) + " = 1", "more than 20 parts"),
    "dotted header": ("[" + ".".join("a" * 60_000) + "]", "more than 20 parts"),
    "dotted inline key": ("x = {" + ".".join("a" * 60_000) + " = 1}", "more than 20 parts"),
    "after a string": ("x = '''\n\"'''\n" + ".".join("a" * 60_000) + " = 1", "more than 20 parts"),
    "inline tables": (DEVICE + "x = " + "{a = " * 200 + "1" + "}" * 200, "nested too deeply"),
    "long key": (DEVICE + "k" * 500_000 + " = 1", "more than 1,000 characters"),
    "many keys": (DEVICE + "".join(f"key{n} = 1\n" for n in range(6_000)), "5,000 different keys"),
    "many devices": ("".join(f"[devices.d{n}]\n" for n in range(1_001)), "more than 1,000 devices"),
    "huge integer": ("[devices.a]\ntransport = 'local'\nsoc = 0x" + "f" * 100_000, "more than 64 bits"),
    "unclosed string": ('x = "' + '\\"' * 200_000, "not valid TOML"),
}


@pytest.mark.parametrize("kind", ABSURD)
def test_an_absurd_file_is_refused(kind):
    text, message = ABSURD[kind]
    with pytest.raises(UsageError, match=message) as refusal:
        read(text).select()
    assert len(str(refusal.value)) < 400


def test_dots_and_brackets_in_text_are_no_nesting():
    text = ".[{" * 100
    device = read(f"{DEVICE}# {text}\na = '{text}'\nb = \"\\\"{text}\"\nc = '''\n{text}'''\nd = [{'1.5,' * 99}]")
    assert device.device("a").options == {"a": text, "b": f'"{text}', "c": text, "d": [1.5] * 99}


def rack(first="", second="", top=""):
    member = "[devices.{0}]\ntransport = 'adb'\nsoc = 52\npool = 'rack'\ntags = 'tag-{0}'\n{1}\n"
    return top + member.format("a", first) + member.format("b", second)


@pytest.mark.parametrize(
    "line",
    [
        "backend = 'cpu'",
        "runtime = 'board'",
        "runner = 'builtin'",
        "latency = 'estimated'",
        "perf_profile = 'burst'",
        "pd_session = 'signed'",
        "target = 'aarch64-android'",
        "os = 'qnx'",
        "extra_files = 'lib'",
        "env.TOKEN = 'secret'",
        "timeout = 5",
    ],
)
@pytest.mark.parametrize("wanted", ["rack", "tag-b"])
def test_a_pool_of_unlike_members_is_refused_whole_or_in_part(line, wanted):
    with pytest.raises(UsageError, match=rf"pool 'rack', {line.split()[0]} differs between 'a'.* and 'b'") as refusal:
        read(rack(second=line)).select([wanted])
    assert "secret" not in str(refusal.value)


def test_one_member_of_an_unlike_pool_runs_under_its_own_name_and_not_the_pools():
    settings = read(rack(second="backend = 'cpu'"))
    assert [(choice.name, len(choice.members)) for choice in settings.select(["a", "b"])] == [("a", 1), ("b", 1)]
    assert for_device({"rack": 1}, settings.select(["a"])[0].members[0], "x") == 1
    with pytest.raises(UsageError, match="backend differs"):
        settings.select()


def test_a_pool_mixes_neither_qmx_settings_nor_this_host_with_boards():
    with pytest.raises(UsageError, match="use_qmx differs"):
        read(rack("backend = 'cpu'\nuse_qmx = true", "backend = 'cpu'\nuse_qmx = false")).select()
    with pytest.raises(UsageError, match=r"transport differs between 'a' \(local\) and 'b' \(adb\)"):
        read(rack().replace("adb", "local", 1)).select()


def test_every_key_of_a_device_is_either_alike_in_a_pool_or_known_to_be_free():
    address = {"serial", "server", "host", "port", "user", "key_file", "password", "known_hosts", "accept_new_host_key"}
    housekeeping = {"workdir", "store_limit_mb", "lease", "lease_timeout", "labgrid_place", "device_id", "options"}
    names = {"name", "tags", "pool", "pool_members"}
    assert set(DeviceConfig.__struct_fields__) - set(ALIKE_KEYS) == address | housekeeping | names


def test_members_may_differ_in_address_and_spelling():
    first = "serial = 'one'\ndevice_id = 1\nruntime = 'old'\nenv.N = 1\nperf_profile = 'BURST'\nworkdir = '/data'"
    second = "serial = '${NOT_SET}'\nruntime = './sdks/old'\nenv.N = '1'\nperf_profile = 'burst'"
    (choice,) = read(rack(first, second, "sdks.old = 'sdks/old'\n")).select(["a"])
    assert (choice.name, [member.name for member in choice.members]) == ("rack", ["a"])


def test_a_value_by_device_is_the_same_for_a_whole_pool():
    device = read(rack()).device("a")
    assert for_device({"rack": 1, "SA8650": 2}, device, "x") == for_device({"a": 1, "tag-b": 1}, device, "x") == 1
    for budgets in ({"a": 1, "b": 2}, {"tag-a": 1, "SA8650": 2}):
        with pytest.raises(UsageError, match="p99_ms is 1 for 'a' and 2 for 'b'"):
            for_device(budgets, device, "p99_ms")
    with pytest.raises(UsageError, match="no entry for device 'b'"):
        for_device({"a": 1}, device, "x")
