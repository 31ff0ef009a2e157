#pragma once

// Of the current device, or 0 if CUDA has failed; the launch that follows then reports why.
int multiprocessor_count();
