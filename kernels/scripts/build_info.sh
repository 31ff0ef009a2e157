# Lets a program ask the library which architectures it was built for.
set -euo pipefail

cat > "$KP_OUT/build_info.h" <<END
#pragma once
extern "C" const char* nnops_targets(void);
END

cat > "$KP_OUT/build_info.cu" <<END
#include "build_info.h"
const char* nnops_targets(void) { return "$KP_TARGETS"; }
END
