/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef LATPROBE_SAMPLE_H
#define LATPROBE_SAMPLE_H

#include "abi.h"
#include "gate.h"

/* Takes the samples of a valid @request and copies them out, counting them in its `done`. */
int sample_all(struct gate *gate, struct latprobe_request *request);

#endif
