/* Training, in C99; part of libbackplane_nn. C++ hosts may prefer <backplane/train.hpp>. The rules
 * at the top of <backplane/host/handle.h> hold here too. */
#ifndef BACKPLANE_TRAIN_H
#define BACKPLANE_TRAIN_H

#include <backplane/nn.h>
#include <backplane/train/network.h>
#include <backplane/train/trainer.h>

#endif
