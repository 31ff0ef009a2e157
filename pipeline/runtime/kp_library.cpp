// What the C functions of all ops share. It is compiled as one file, since the standard headers cost more than ours.
#include "kp_arguments.cpp"
#include "kp_errors.cpp"
#include "kp_overlaps.cpp"
#include "kp_dispatch.cpp"
#include "kp_tensors.cpp"
#include "kp_variants.cpp"
