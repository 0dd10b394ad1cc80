"""A Relay script with an array constant, which never passes the returned params on.

In TVM that reads uninitialised memory. Here constants live inside the module.
"""

import numpy as np

from stepwell.compat import tvm
from stepwell.compat.tvm import relay
from stepwell.compat.tvm.contrib import graph_executor

prices = np.array([0.5, 2.0, 1.25, 4.0])
baskets = np.arange(12).reshape(3, 4)

counts = relay.var("counts", shape=baskets.shape, dtype="float32")
bill = relay.Function([counts], relay.sum(counts * relay.const(prices), axis=1))
print(bill)

with tvm.transform.PassContext(opt_level=3):
    graph, library, _ = relay.build(bill, target="llvm")

till = graph_executor.create(graph, library, tvm.cpu())
till.run(counts=baskets)
totals = till.get_output(0).numpy()

np.testing.assert_array_equal(totals, baskets @ prices)
print("totals:", totals)
