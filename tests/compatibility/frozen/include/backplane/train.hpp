// Training in C++17, header-only; part of libbackplane_nn. The C headers state the contracts.
//
//   using namespace backplane::layers;
//   Layer network = sequential({flatten, linear(128), relu, dropout(0.2), linear(10)});
//   backplane::Trainer trainer(device, network, {BP_F32, {64, 1, 28, 28}}, {backplane::adamw()});
//   for (const Batch& batch : batches) {
//     double loss = trainer.step({{{64, 1, 28, 28}, batch.pixels}, {{64}, batch.labels}});
//   }
//   trainer.export_onnx("model.onnx");
#pragma once

#include <backplane/train.h>

#include <backplane/nn.hpp>
#include <backplane/train/layers.hpp>
#include <backplane/train/network.hpp>
#include <backplane/train/trainer.hpp>
