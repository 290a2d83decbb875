"""The names of parameter servers and C++ extensions, which scripts import whether they use them or not."""

from graphc.distributed.left_out import SERVERS
from graphc.utils.left_out import stand_in

_EXTENSIONS = "C++ extensions", "write the op with graphc.composite, or call it through static.py_func"

# For each kind and its remedy, the names in each module.
LEFT_OUT = {
    SERVERS: {
        "base": "DatasetFactory",
        "fluid": "DatasetFactory DistributeTranspiler DistributeTranspilerConfig",
        "static.nn": "sparse_embedding",
    },
    _EXTENSIONS: {
        "base.framework": "OpProtoHolder",
        "utils.cpp_extension": "BuildExtension CUDAExtension CppExtension load setup",
    },
}
STAND_INS = {
    module: {name: stand_in(name, f"graphc.{module}", kind) for name in names.split()}
    for kind, modules in LEFT_OUT.items()
    for module, names in modules.items()
}
