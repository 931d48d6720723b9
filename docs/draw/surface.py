"""Draw the figures of the wps, cgam and fan pages: python docs/draw/surface.py"""

from pathlib import Path

import steadfit as sf

IMAGE_DIRECTORY = Path(__file__).parent.parent / "images"

surface_fit = sf.wps("loss ~ dd(hard, tens, numknots=(13, 13))", sf.datasets.load("rubber"), pen=1)
surface_fit.plot().savefig(IMAGE_DIRECTORY / "surface.png", dpi=100)

additive_formula = "log(ozone) ~ s.incr(temp) + s.decr.conv(wind) + s(solar)"
additive_fit = sf.cgam(additive_formula, sf.datasets.load("airquality"))
additive_fit.plot().savefig(IMAGE_DIRECTORY / "partial-effects.png", dpi=100)

linear_fit = sf.lm("volume ~ log(girth) + log(height)", sf.datasets.load("trees"))
sf.fan_search(linear_fit).plot().savefig(IMAGE_DIRECTORY / "fan.png", dpi=100)
