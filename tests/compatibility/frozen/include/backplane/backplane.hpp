// The host API of the core, in C++17, header-only. Each class owns one handle of the C API, whose
// headers state the contracts, and every failure is thrown as a backplane::Error.
//
//   backplane::Runtime runtime;
//   auto device = runtime.open();
//   auto queue = device.create_queue();
//
//   backplane::Graph graph;
//   auto x = graph.input({BP_F32, {4}});
//   graph.output(relu(x * 2 - 1));
//
//   auto in = device.allocate(16), out = device.allocate(16);
//   queue.write(in, std::vector<float>{0, 1, 2, 3});
//   queue.prepare(graph).run({in}, {out});
//   std::vector<float> y = queue.read<float>(out);
#pragma once

#include <backplane/backplane.h>

#include <backplane/host/device.hpp>
#include <backplane/host/graph.hpp>
#include <backplane/host/operators.hpp>
#include <backplane/host/report.hpp>
#include <backplane/host/runtime.hpp>
