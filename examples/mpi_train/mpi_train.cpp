// Data-parallel training. Each rank takes its share of a batch, and MPI averages the gradients
// between the backward pass and the update. Any number of ranks learns what one process would.
//
//   mpirun -n 2 mpi_train [CHECKPOINT]
#include <mpi.h>
#if __has_include(<mpi-ext.h>)
#include <mpi-ext.h>
#endif

#include <backplane/backplane.hpp>
#include <backplane/train.hpp>
#include <cstdio>
#include <random>

namespace {

using namespace backplane;

constexpr int whole_batch = 64;
constexpr int side = 16;
constexpr int classes = 8;
constexpr int steps = 30;

struct Samples {
  std::vector<float> pixels;
  std::vector<std::int64_t> labels;
};

/// Stands in for a data loader: noise, with one brighter row that tells the class.
Samples load(int first, int count) {
  Samples samples;
  for (int index = first; index < first + count; ++index) {
    std::mt19937 random(index);
    const int label = static_cast<int>(random() % classes);
    samples.labels.push_back(label);
    for (int pixel = 0; pixel < side * side; ++pixel) {
      const float noise = std::uniform_real_distribution<float>(-1, 1)(random);
      samples.pixels.push_back(noise + (pixel / side == 2 * label ? 2.0F : 0.0F));
    }
  }
  return samples;
}

bool mpi_takes_gpu_memory() {
#if defined(MPIX_CUDA_AWARE_SUPPORT) && MPIX_CUDA_AWARE_SUPPORT
  return MPIX_Query_cuda_support() == 1;
#else
  return false;
#endif
}

/// In the trainer's own buffer. Only if MPI cannot reach that, they go through the host.
void sum_gradients(const Trainer& trainer) {
  const Buffer buffer = trainer.gradient_buffer();
  const auto sum = [&](float* values) {
    const auto count = static_cast<int>(buffer.size() / sizeof(float));
    MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  };
  const Device device = trainer.device();
  const bool is_cuda = std::string_view(device.info().family) == "cuda";
  if (device.has(BP_FEATURE_HOST_MEMORY) || (is_cuda && mpi_takes_gpu_memory())) {
    return sum(buffer.lend(BP_MEMORY_DEVICE).data<float>());
  }
  const Queue queue = device.create_queue();
  std::vector<float> copy = queue.read<float>(buffer);
  sum(copy.data());
  queue.wait(queue.write(buffer, copy));
}

void train(int rank, int ranks, const char* checkpoint) {
  if (ranks > whole_batch) fail(BP_INVALID_ARGUMENT, "there are more ranks than samples");
  const int first = whole_batch * rank / ranks;
  const int count = whole_batch * (rank + 1) / ranks - first;
  const float share = static_cast<float>(count) / whole_batch;
  const Shape shape{count, 1, side, side};

  using namespace layers;
  const Layer network =
      sequential({convolution(8, 3), relu, max_pool(2), flatten, linear(classes)});
  const Runtime runtime;
  // One seed gives every rank the same first weights, on any kind of device.
  const Trainer trainer(runtime.open(), network, {BP_F32, shape}, {sgd(0.02, 0.9)});

  for (int step = 0; step < steps; ++step) {
    const Samples own = load(step * whole_batch + first, count);
    double loss = share * trainer.backward({{shape, own.pixels}, {{count}, own.labels}});
    trainer.scale_gradients(share);
    sum_gradients(trainer);
    trainer.update();

    MPI_Allreduce(MPI_IN_PLACE, &loss, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) std::printf("step %d loss %.6f\n", step + 1, loss);
  }
  if (rank == 0 && checkpoint != nullptr) trainer.save(checkpoint);
}

}  // namespace

int main(int count, char** words) {
  int threading = 0;
  int rank = 0;
  int ranks = 1;
  // Backplane has threads of its own, but only this one calls MPI.
  MPI_Init_thread(&count, &words, MPI_THREAD_FUNNELED, &threading);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  try {
    train(rank, ranks, count > 1 ? words[1] : nullptr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "rank %d: %s\n", rank, error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
