"""Small models at the affine stage, written by hand."""

import itertools

import numpy as np
from xdsl.parser import Parser

from stepwell import targets
from stepwell.dialects import plan
from stepwell.dialects.array import Constant, ConstantAttr
from stepwell.driver.build import build_afresh
from stepwell.driver.options import Options
from stepwell.pipeline import context


def parse(text, target="host"):
    module = Parser(context(), text).parse_module()
    targets.attach(module, target)
    return module


def launch(kernel, buffers, tasks=1, source="node"):
    details = f'tasks = {tasks}, sources = ["{source}"], strategy = "", macs = 0'
    return f'plan.launch @{kernel}({buffers}) {{{details}, faults = ["index"]}}'


def build(module, threads=1):
    return build_afresh(module.clone(), Options(targets.of_module(module), threads))


def blanks(ports):
    return [np.full(port.shape, 77).astype(port.dtype) for port in ports]


def run(executable, *inputs):
    outputs = blanks(executable.summary.outputs)
    executable.run(inputs, outputs)
    return outputs


def lookup_chain(size=64, steps=3, target="host", scale=1):
    """y = table[indices], then `steps` times y = reverse(y) + 1, by way of scratch and the arena.

    Each step reads what other threads wrote in the last. Gives the module and a NumPy formula.
    """
    table = (np.arange(100, dtype=np.float32) ** 2) * scale
    floats, ints = f"memref<{size}xf32>", f"memref<{size}xi32>"
    buffers = ["%a", "%b"] * steps
    buffers = [*buffers[:steps], "%y"]
    launches = "\n".join(
        launch("step", f"{source}, %s, {result}", size)
        for source, result in itertools.pairwise(buffers)
    )
    module = parse(
        f"""
        func.func @main() {{
          %i = plan.input "indices */ \\"" : {ints}
          %y = plan.output "y" : {floats}
          %t = plan.constant 0.0 : tensor<100xf32>
          %a = plan.arena at 0 : {floats}
          %b = plan.arena at {plan.aligned(4 * size)} : {floats}
          %s = plan.scratch at 0 : memref<2xf32>
          {launch("gather", f"%i, %t, {buffers[0]}", size, "embedding/gather")}
          {launches}
          func.return
        }}
        func.func @gather(%x: {ints}, %t: memref<100xf32>, %y: {floats}, %b: index, %e: index) {{
          %one = scalar.constant 1 : index
          %limit = scalar.constant 100 : ui32
          scf.for %i = %b to %e step %one {{
            %v = affine.load %x[%i] : {ints}
            %u = scalar.cast %v : ui32
            %fits = scalar.lt %u, %limit : i1
            plan.check %fits
            %j = scalar.cast %v : index
            %w = affine.load %t[%j] : memref<100xf32>
            affine.store %w, %y[%i] : {floats}
          }}
          func.return
        }}
        func.func @step(%x: {floats}, %s: memref<2xf32>, %y: {floats}, %b: index, %e: index) {{
          %one = scalar.constant 1 : index
          %two = scalar.constant 2 : index
          %step = scalar.constant 1.0 : f32
          scf.for %i = %b to %e step %one {{
            %v = affine.load %x[{size - 1} - %i] : {floats}
            %j = scalar.rem %i, %two : index
            affine.store %v, %s[%j] : memref<2xf32>
            %w = affine.load %s[%i mod 2] : memref<2xf32>
            %sum = scalar.add %w, %step : f32
            affine.store %sum, %y[%i] : {floats}
          }}
          func.return
        }}
        """,
        target,
    )
    (placeholder,) = (op for op in module.walk() if isinstance(op, plan.ConstantOp))
    placeholder.properties["value"] = ConstantAttr(Constant(table))
    return module, lambda indices: table[indices][:: (-1) ** steps] + steps


def open_sizes(*demands):
    """The attributes of a module whose first two inputs have the open lengths `m` and `n`."""
    symbols = ", ".join(
        f"{{{name}}} is axis 0 of input {number} typically 8" for number, name in enumerate("mn")
    )
    return f"attributes {{stepwell.sizes = #graph.sizes<[{symbols}], [{', '.join(demands)}]>}}"


def _extents(*sizes):
    return f"{{extents = [{', '.join(f'#graph.extent<{{{size}}}>' for size in sizes)}]}}"


def outer_sums(*demands, target="host"):
    """y[i, j] = x[i] + z[j] + 3, by way of two buffers of the arena and scratch."""
    floats, loop = "memref<?xf32>", "%s: memref<2xindex>, %b: index, %e: index"
    tasks = "#graph.extent<{max(m, 1)}>"
    rows = """
          %zero = scalar.constant 0 : index
          %one = scalar.constant 1 : index
          %m = affine.load %s[0] : memref<2xindex>
          %n = affine.load %s[1] : memref<2xindex>
          %last = scalar.min %e, %m : index
          scf.for %i = %b to %last step %one {
            scf.for %j = %zero to %n step %one {
              %row = scalar.mul %i, %n : index
              %at = scalar.add %row, %j : index
    """
    return parse(
        f"""
        builtin.module {open_sizes(*demands)} {{
        func.func @main() {{
          %x = plan.input "x" {_extents("m")} : {floats}
          %z = plan.input "z" {_extents("n")} : {floats}
          %y = plan.output "y" {_extents("m", "n")} : memref<?x?xf32>
          %a = plan.arena at 0 {_extents("m * n")} : {floats}
          %b = plan.arena at 256 {_extents("m * n")} : {floats}
          %t = plan.scratch at 0 {_extents("n")} : {floats}
          %s = plan.sizes [{{m}}, {{n}}]
          {launch("outer", "%x, %z, %a, %s", tasks, "outer")}
          {launch("step", "%a, %b, %t, %s", tasks)}
          {launch("step", "%b, %a, %t, %s", tasks)}
          {launch("step", "%a, %y, %t, %s", tasks)}
          func.return
        }}
        func.func @outer(%x: {floats}, %z: {floats}, %y: {floats}, {loop}) {{
          {rows}
              %u = memref.load %x[%i] : {floats}
              %v = memref.load %z[%j] : {floats}
              %sum = scalar.add %u, %v : f32
              memref.store %sum, %y[%at] : {floats}
          }} }}
          func.return
        }}
        func.func @step(%x: {floats}, %y: {floats}, %t: {floats}, {loop}) {{
          {rows}
              %step = scalar.constant 1.0 : f32
              %u = memref.load %x[%at] : {floats}
              memref.store %u, %t[%j] : {floats}
              %v = memref.load %t[%j] : {floats}
              %sum = scalar.add %v, %step : f32
              memref.store %sum, %y[%at] : {floats}
          }} }}
          func.return
        }}
        }}
        """,
        target,
    )


def reported_sizes(sizes, *demands, target="host"):
    """A model whose output is these sizes, of the lengths `m` and `n` of two empty inputs."""
    count = len(sizes)
    words, longs = f"memref<{count}xindex>", f"memref<{count}xi64>"
    return parse(
        f"""
        builtin.module {open_sizes(*demands)} {{
        func.func @main() {{
          %x = plan.input "x" {_extents("m", 0)} : memref<?x0xf32>
          %z = plan.input "z" {_extents("n", 0)} : memref<?x0xf32>
          %y = plan.output "y" : {longs}
          %s = plan.sizes [{", ".join(f"{{{size}}}" for size in sizes)}]
          {launch("report", "%y, %s", count, "report")}
          func.return
        }}
        func.func @report(%y: {longs}, %s: {words}, %b: index, %e: index) {{
          %one = scalar.constant 1 : index
          scf.for %i = %b to %e step %one {{
            %size = affine.load %s[%i] : {words}
            %wide = scalar.cast %size : i64
            affine.store %wide, %y[%i] : {longs}
          }}
          func.return
        }}
        }}
        """,
        target,
    )


def call(executable, *inputs):
    function, ports = executable.at(tuple(array.shape for array in inputs))
    function(inputs, outputs := blanks(ports))
    return outputs
