"""Writing LLVM code, compiling it and loading it. Nothing here knows of graphs or kernels."""
