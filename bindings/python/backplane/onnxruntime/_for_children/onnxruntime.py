"""What `import onnxruntime` finds in a child that multiprocessing has spawned.

Such a child inherits `sys.path`, and nothing else of what `install` has done.
"""

import sys

from backplane.onnxruntime import install

del sys.modules[__name__]
install()
