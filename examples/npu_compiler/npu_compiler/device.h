/* The accelerator's two instructions, simulated. An image is NCHW16c, and a kernel OIHW16i16o. */

#include <math.h>
#include <stddef.h>

typedef float lanes __attribute__((vector_size(64), aligned(4)));
typedef struct { ptrdiff_t blocks, height, width; } image;
typedef struct { ptrdiff_t height, width, stride_y, stride_x, top, left; } window;

#define EACH(i, count) for (ptrdiff_t i = 0; i < (count); i++)
#define EACH_PIXEL(out) EACH(n, batch) EACH(c, out.blocks) EACH(y, out.height) EACH(x, out.width)

/* The pixel under a position of the window, or NULL if that is outside the image. */
static inline const lanes *under(const lanes *plane, image in, window w, ptrdiff_t y, ptrdiff_t x,
                                 ptrdiff_t dy, ptrdiff_t dx) {
  y = y * w.stride_y + dy - w.top;
  x = x * w.stride_x + dx - w.left;
  return 0 <= y && y < in.height && 0 <= x && x < in.width ? plane + y * in.width + x : NULL;
}

/* result = relu(convolution + bias + residual), where the last three are optional. */
static void conv(ptrdiff_t batch, const lanes *data, image in, lanes *result, image out, window w,
                 const lanes *kernel, const lanes *bias, const lanes *residual, int relu) {
  EACH_PIXEL(out) {
    lanes sums[4] = {{0}};
    EACH(block, in.blocks) EACH(dy, w.height) EACH(dx, w.width) {
      const lanes *plane = data + (n * in.blocks + block) * in.height * in.width;
      const lanes *pixel = under(plane, in, w, y, x, dy, dx);
      const lanes *weights = kernel + (((c * in.blocks + block) * w.height + dy) * w.width + dx) * 16;
      if (pixel) EACH(i, 16) sums[i % 4] += (*pixel)[i] * weights[i];
    }
    lanes sum = sums[0] + sums[1] + sums[2] + sums[3];
    if (bias) sum += bias[c];
    if (residual) sum += *residual++;
    if (relu) EACH(i, 16) sum[i] = sum[i] < 0 ? 0 : sum[i];
    *result++ = sum;
  }
}

static void pool(ptrdiff_t batch, const lanes *data, image in, lanes *result, image out, window w) {
  EACH_PIXEL(out) {
    lanes most = (lanes){0} - INFINITY;
    EACH(dy, w.height) EACH(dx, w.width) {
      const lanes *pixel = under(data + (n * in.blocks + c) * in.height * in.width, in, w, y, x, dy, dx);
      if (pixel) EACH(i, 16) if ((*pixel)[i] > most[i] || isnan((*pixel)[i])) most[i] = (*pixel)[i];
    }
    *result++ = most;
  }
}
