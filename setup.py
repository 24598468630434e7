"""The compiled kernel. Where it cannot be built, credo installs without it."""

import sysconfig

from setuptools import Extension, setup

kernel = Extension(
    "credo.rows._kernel",
    sources=["src/credo/rows/kernel/module.c"],
    depends=[f"src/credo/rows/kernel/{name}.h" for name in ("families", "loops", "tiles")],
    # The last two let loops with a square root or a comparison vectorise. They change no result.
    extra_compile_args=["-O3", "-fno-math-errno", "-fno-trapping-math"],
    py_limited_api=True,
    optional=True,
)
if sysconfig.get_config_var("Py_GIL_DISABLED"):  # free-threaded Python has no limited API
    setup()
else:
    setup(ext_modules=[kernel], options={"bdist_wheel": {"py_limited_api": "cp311"}})
