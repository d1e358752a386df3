"""Every static check, on every file that git does not ignore.  Arguments choose checks by name."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rig.cache import CHECKOUT
from rig.install import find_postgresql, mirror_sources
from rig.process import run

# From the top.  A folder includes itself and the rows below its own; "" is src/ itself.
# The implementations under log/ also include the interface, which is the headers of log/ itself.
LAYERS = [
    [""],
    ["api"],
    ["workers"],
    ["decode", "copy", "publish", "consume", "replica", "ddl"],
    ["log"],
    ["log/local", "log/remote", "log/kafka", "log/registry", "log/token"],
    ["log/kafka/protocol"],
    ["encode", "parse"],
    ["format"],
    ["definition"],
    ["catalog"],
    ["ipc"],
    ["base"],
    ["console"],
]
DEPTH = {folder: depth for depth, row in enumerate(LAYERS) for folder in row}


def files(*patterns: str) -> list[str]:
    listed = run(["test/package/files", "--others", *patterns])
    return [name for name in listed.stdout.split("\0") if os.path.exists(name)]


def complaints(*command: str) -> str:
    done = run(command, check=False)
    return "" if done.returncode == 0 else f"{done.stdout}{done.stderr}\n"


def misplaced_includes(source: Path) -> Iterator[str]:
    for file in sorted(source.rglob("*.[ch]")):
        folder = "/".join(file.relative_to(source).parts[:-1])
        if folder not in DEPTH:
            yield f"{file}: its folder has no layer\n"
            continue
        for header in re.findall(r'^#\s*include\s+"(.+)"', file.read_text(), re.MULTILINE):
            # The server has a catalog/ too, so a header is ours only if we have the file.
            if (source / header).exists():
                other = os.path.dirname(header)
                is_interface = other == "log" and folder.startswith("log/")
                is_below = DEPTH.get(other, 0) > DEPTH[folder] and other != "console"
                if other != folder and not is_interface and not is_below:
                    yield f"{file}: includes {header}, which is not below it\n"
            elif (file.parent / header).exists():
                yield f"{file}: includes {header} by a relative path\n"


def layers() -> str:
    return "".join(misplaced_includes(Path("src")))


def clang_format() -> str:
    return complaints("clang-format", "--dry-run", "--Werror", *files("*.[ch]"))


def ruff() -> str:
    return complaints("ruff", "check") + complaints("ruff", "format", "--diff", *files("*.py"))


def shellcheck() -> str:
    scripts = [name for name in files() if re.match(rb"#!.*sh\n", Path(name).read_bytes()[:40])]
    return complaints("shellcheck", *scripts)


def warnings() -> str:
    postgresql = find_postgresql()
    goals = ["all"] if postgresql.from_conda else ["all", "console"]
    try:
        postgresql.make(mirror_sources(f"{postgresql.major}-lint"), "-k", "COPT=-Werror", *goals)
    except RuntimeError as error:
        return f"{error}\n"
    return ""


def clang_tidy() -> str:
    postgresql = find_postgresql()
    flags = ["-Isrc", "-D_GNU_SOURCE"]
    flags += [f"-isystem{postgresql.config(item)}" for item in ("includedir-server", "includedir")]

    def check(file: str) -> str:
        return complaints("clang-tidy", "--quiet", file, "--", *flags)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return "".join(pool.map(check, files("*.c")))


CHECKS: dict[str, Callable[[], str]] = {
    check.__name__.replace("_", "-"): check
    for check in (layers, clang_format, ruff, shellcheck, warnings, clang_tidy)
}


def main(names: list[str]) -> int:
    os.chdir(CHECKOUT)
    if unknown := set(names) - set(CHECKS):
        sys.exit(f"no check {', '.join(unknown)}: choose from {', '.join(CHECKS)}")
    failed = False
    for name in names or CHECKS:
        found = CHECKS[name]()
        print(f"{found}{name}: {'FAILED' if found else 'ok'}", flush=True)
        failed |= bool(found)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
