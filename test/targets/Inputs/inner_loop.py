"""Print the loop with the most multiply-adds, of the assembly on standard input."""

import re
import sys

loops = re.findall(r"^(\.LBB\w+):.*\n((?:\t.*\n)*?\t.*\1\n)", sys.stdin.read(), re.MULTILINE)
print(max((body for _, body in loops), key=lambda body: body.count("mla")).replace("\t", " "))
