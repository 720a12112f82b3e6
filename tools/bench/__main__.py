import argparse
import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

SUITES = [
    "large",
    "small",
    "other",
    "gather",
    "overheads",
    "peak",
    "growth",
    "models",
    "training",
    "engines",
    "further",
    "unseen",
]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.bench", description="Times Frit beside its peers.")
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="TEXT", help="workloads with this in their name"
    )
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--avx2", action="store_true", help="limit every side to AVX2")
    parser.add_argument(
        "--caches", metavar="DIR", help="keep compiled code here; compile times then mean nothing"
    )
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the large and small suites")
    return parser.parse_args()


def run(options: argparse.Namespace, caches: Path) -> None:
    # Imported late, since these read the environment as they load.
    import torch
    from torch._inductor import cpu_vec_isa

    from . import engines, kernels, models, networks, overheads, peak, report, timing, training
    from .workloads import WORKLOADS

    for module in ("others", "gathers"):  # They add to WORKLOADS.
        importlib.import_module(f".{module}", __package__)

    on_cpu = options.device == "cpu"
    if on_cpu and not cpu_vec_isa.pick_vec_isa():
        sys.exit("Inductor cannot vectorise here, so the comparison would be unfair")
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    bandwidth = timing.copy_bandwidth(options.device)
    print(f"PyTorch {torch.__version__} ({cpu_vec_isa.pick_vec_isa()}), {torch.get_num_threads()} threads")
    print(f"Copy bandwidth: {bandwidth / 1e9:.1f} GB/s\n")

    def chosen(names: list[str]) -> list[str]:
        return [name for name in names if any(text in name for text in options.only)]

    tiny = kernels.race_tiny_call(options.device)
    print(report.speed_table([tiny]), flush=True)
    compiles = {"First compile of a process": [tiny]}
    rows: dict[str, list[kernels.Row]] = {}
    for suite in (suite for suite in ("large", "small", "other", "gather") if suite in options.suites):
        size = "small" if suite == "small" else "large" if on_cpu else "gpu"
        apart = {"other", "gather"}  # areas that are suites of their own
        names = chosen([name for name, w in WORKLOADS.items() if apart & {w.area} == apart & {suite}])
        with_xla = on_cpu and suite != "gather"
        rows[suite] = [kernels.race_workload(name, size, options.device, with_xla) for name in names]
        if not names:
            continue
        print(
            f"### {suite}\n\n{report.speed_table(rows[suite], None if suite == 'small' else bandwidth)}",
            flush=True,
        )
        for area in dict.fromkeys(WORKLOADS[name].area for name in names if suite == "large"):
            mean = geometric_mean(row.speedup for row in rows[suite] if WORKLOADS[row.name].area == area)
            print(f"Geometric mean, {area}: {mean:.2f}\n")
            compiles["A further workload (median)"] = rows[suite]
    if "overheads" in options.suites:
        print(f"A launch from C++: {overheads.launch_seconds(options.device) * 1e9:.0f} ns\n")
        for name in chosen(["lstm_cell", "adam_step", "masked_softmax", "nbody_forces"]):
            print(
                f"Planning {name}: {overheads.planning_seconds_per_op(name) * 1e6:.1f} microseconds per op\n"
            )
    if "peak" in options.suites and on_cpu:
        for title, flops in peak.flops().items():
            rates = ", ".join(f"{side} {rate / 1e9:.0f}" for side, rate in flops.items())
            print(f"GFLOP/s in {title}: {rates}\n")
    for name in (
        chosen(["bias_gelu", "add_layer_norm", "column_sums"])
        if "growth" in options.suites and on_cpu
        else []
    ):
        print(f"Ten times the elements, {name}: {kernels.growth(name):.1f} times the time\n", flush=True)
    if "models" in options.suites and (names := chosen(list(models.MODELS))):
        raced = [models.race_model(name, options.device) for name in names]
        compiles |= {f"{row.name}, after capture": [row] for row in raced}
        print(f"### models\n\n{report.speed_table(raced)}", flush=True)
        peaks = [
            [name, *(f"{models.peak_megabytes(name, side):,.0f}" for side in ("frit", "eager"))]
            for name in names
        ]
        print(report.table(["Peak resident MB on the CPU", "Frit", "eager"], peaks))
    if "training" in options.suites and (names := chosen(list(training.STEPS))):
        steps = [training.race_step(name, options.device) for name in names]
        print(f"### training\n\n{report.speed_table(steps)}", flush=True)
    for suite, known in {
        "engines": networks.TUNED,
        "further": networks.FURTHER,
        "unseen": networks.UNSEEN,
    }.items():
        if suite in options.suites and on_cpu and (names := chosen(list(known))):
            table = engines.report({name: known[name] for name in names}, caches, list(engines.TITLES))
            print(f"### {suite}\n\n{table}")
    if not options.caches:
        print(f"### compile\n\n{report.compile_table(compiles)}")
    if options.chart:
        report.draw_chart(rows["large"], rows["small"], options.chart)


def main() -> None:
    options = parse_arguments()
    if "MALLOC_MMAP_MAX_" not in os.environ:
        # Fresh large outputs would be mostly page faults. malloc reads these only as the process starts.
        os.environ.update(MALLOC_MMAP_MAX_="0", MALLOC_TRIM_THRESHOLD_="8000000000")
        os.execv(sys.executable, sys.orig_argv)
    if options.avx2:
        os.environ.update(
            FRIT_CXXFLAGS="-march=x86-64-v3",
            ATEN_CPU_CAPABILITY="avx2",
            ONEDNN_MAX_CPU_ISA="AVX2",
            MKL_ENABLE_INSTRUCTIONS="AVX2",
            XLA_FLAGS="--xla_cpu_max_isa=AVX2",
        )
    with tempfile.TemporaryDirectory() as empty:
        caches = options.caches or empty
        os.environ.update(
            FRIT_CACHE_DIR=f"{caches}/frit", TORCHINDUCTOR_CACHE_DIR=f"{caches}/inductor", JAX_PLATFORMS="cpu"
        )
        if options.avx2:
            os.environ["AVX2_ONLY"] = library = f"{empty}/avx2_only.so"
            source = Path(__file__).with_name("avx2_only.cpp")
            subprocess.run(["c++", "-std=c++20", "-shared", "-fPIC", source, "-o", library], check=True)
        run(options, Path(caches))


main()
