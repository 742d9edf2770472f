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
    script = _ZONES + ("dumpsys thermalservice | grep 'Thermal Status'" if "dumpsys" in target.facts.tools else "")
    text = target.retrying(lambda: target.shell.run(script)).text
    status = re.search(r"Thermal Status: (\d+)", text)
    zones = {name: int(millidegrees) / 1000 for name, millidegrees in re.findall(r"(?m)^zone (\S+) (-?\d+)$", text)}
    zones = {name: celsius for name, celsius in zones.items() if celsius > _ABSOLUTE_ZERO}
    return zones, int(status[1]) if status else None
