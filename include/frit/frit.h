// Frit fuses a graph of ATen ops into a few compiled kernels. This header is all that most programs need.
#pragma once

#include <frit/compiler.h>
#include <frit/error.h>
#include <frit/graph.h>
#include <frit/io.h>
#include <frit/tensor.h>
