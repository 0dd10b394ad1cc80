"""The diagnostics of the `llvmx` dialect. The tests of the conversions print and parse it."""

import pytest
from xdsl.context import Context
from xdsl.dialects.builtin import Builtin
from xdsl.parser import Parser
from xdsl.utils.exceptions import VerifyException

from stepwell.dialects.llvm_extras import LLVMExtras


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("llvmx.constant [1, 2, 3] : vector<2xi32>", "one for each lane"),
        ("llvmx.fptosi %f : i32", "same number of lanes"),
        ("llvmx.fptoui %f, %f : vector<2xi32>", "takes 1 operand"),
        ("llvmx.uitofp %f : vector<2xf64>", "cannot make float64 of float32"),
        ("llvmx.fcmp less %f, %f : vector<2xi1>", "not a predicate"),
        ("llvmx.select %f, %f, %f : vector<2xf32>", "select takes i1"),
        ("llvmx.extractelement %f : f32", "a vector and a position"),
    ],
)
def test_a_wrong_op_is_refused(text, message):
    ctx = Context()
    ctx.load_dialect(Builtin)
    ctx.load_dialect(LLVMExtras)
    module = Parser(ctx, f"%f = llvmx.constant 1.0 : vector<2xf32>\n%r = {text}").parse_module()
    with pytest.raises(VerifyException, match=message):
        module.verify()
