"""NPU temperatures and Android's thermal status, where a target shows them."""

import re

from .target import Target

_ABSOLUTE_ZERO = -273  # the kernel's way to say that a sensor has no reading
# Zones go by type, since their numbers differ between kernels. Some cannot be read.
_ZONES = """
for zone in /sys/class/thermal/thermal_zone*; do
  read -r type <"$zone/type" || continue
  case $type in *nsp*|cdsp*) read -r temp <"$zone/temp" && echo "zone $type $temp";; esac
done 2>/dev/null
"""


def read_thermal(target: Target) -> tuple[dict[str, float], int | None]:
    """The NPU's temperatures by zone, in degrees Celsius, and Android's thermal status or None."""
    script = _ZONES
    if "dumpsys" in target.facts.tools:
        script += "dumpsys thermalservice | grep 'Thermal Status'"
    text = target.retrying(lambda: target.shell.run(script)).text
    readings = re.findall(r"(?m)^zone (\S+) (-?\d+)$", text)
    zones = {name: int(millidegrees) / 1000 for name, millidegrees in readings}
    zones = {name: celsius for name, celsius in zones.items() if celsius > _ABSOLUTE_ZERO}
    match = re.search(r"Thermal Status: (\d+)", text)
    status = int(match[1]) if match else None
    return zones, status
