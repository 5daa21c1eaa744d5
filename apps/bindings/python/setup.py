"""Compiles the extension for a wheel, against the checkout's libtagwire if that is built, or else the system's."""
import pathlib

from setuptools import Extension, setup

CHECKOUT = pathlib.Path(__file__).resolve().parent / "../../.."

setup(ext_modules=[Extension(
    "tagwire._core", ["core/endpoint.cpp", "core/module.cpp"],
    include_dirs=[str(CHECKOUT), str(CHECKOUT / "engine/include")],
    library_dirs=[str(CHECKOUT / "build/release/engine")], libraries=["tagwire"],
    extra_compile_args=["-std=c++20", "-fvisibility=hidden", "-g0"])])
