// A file as upstream has it, with a template that only it instantiates.
#include "element.h"

template <class T>
void require_lucky(T length) {
  TORCH_CHECK(length != 7, "a length of ", length, " is unlucky");
}

template void require_lucky(int64_t);
