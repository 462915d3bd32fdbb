// Calls the example's launcher on a machine that has no driver.
#include <stdio.h>

#include "linear.h"

int main(void) {
  static _Alignas(16) uint16_t memory[4][64];
  const kiln_tensor x = {memory[0], KILN_BF16, 2, {8, 8}, {8, 1}};
  const kiln_tensor w = {memory[1], KILN_BF16, 2, {8, 8}, {8, 1}};
  const kiln_tensor bias = {memory[2], KILN_BF16, 1, {8}, {1}};
  const kiln_tensor y = {memory[3], KILN_BF16, 2, {8, 8}, {8, 1}};
  const kiln_status status = linear_launch(&x, &w, &bias, &y, NULL, 0, NULL);
  puts(linear_error());
  return status != KILN_DRIVER_FAILED;
}
