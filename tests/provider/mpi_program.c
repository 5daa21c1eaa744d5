/* Wildcards, probes, synchronous sends and collectives, on four ranks. */
#include <mpi.h>
#include <stdio.h>

#define REQUIRE(holds) \
  ((holds) ? 0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #holds), MPI_Abort(MPI_COMM_WORLD, 1)))

enum { ranks = 4, large = 300000 };
static int numbers[large];
static int sums[large];

static void wildcards_and_probes(int rank) {
  for (int index = 0; index < large; ++index) numbers[index] = rank + index;
  if (rank != 0) {
    for (int tag = 0; tag < 4; ++tag)
      MPI_Send(numbers, tag < 2 ? rank : large, MPI_INT, 0, tag, MPI_COMM_WORLD);
    return;
  }
  int next_tag[ranks] = {0};
  for (int round = 0; round < 4 * (ranks - 1); ++round) {
    MPI_Status status;
    MPI_Message message;
    int count = 0;
    if (round % 3 == 0) {
      MPI_Recv(sums, large, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
    } else if (round % 3 == 1) {
      MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
      MPI_Recv(sums, large, MPI_INT, status.MPI_SOURCE, status.MPI_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
      MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &message, &status);
      MPI_Mrecv(sums, large, MPI_INT, &message, MPI_STATUS_IGNORE);
    }
    MPI_Get_count(&status, MPI_INT, &count);
    REQUIRE(status.MPI_TAG == next_tag[status.MPI_SOURCE]++);
    REQUIRE(count == (status.MPI_TAG < 2 ? status.MPI_SOURCE : large));
    for (int index = 0; index < count; ++index) REQUIRE(sums[index] == status.MPI_SOURCE + index);
  }
}

static void synchronous_ring(int rank) {
  MPI_Request request;
  int done = 0;
  int got = -1;
  MPI_Issend(&rank, 1, MPI_INT, (rank + 1) % ranks, 9, MPI_COMM_WORLD, &request);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  REQUIRE(!done);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Recv(&got, 1, MPI_INT, MPI_ANY_SOURCE, 9, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  REQUIRE(got == (rank + ranks - 1) % ranks);
}

static void collectives(int rank) {
  MPI_Allreduce(numbers, sums, large, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  for (int index = 0; index < large; ++index) REQUIRE(sums[index] == 6 + (ranks * index));
  MPI_Alltoall(numbers, 1000, MPI_INT, sums, 1000, MPI_INT, MPI_COMM_WORLD);
  for (int from = 0; from < ranks; ++from) REQUIRE(sums[from * 1000] == from + (rank * 1000));
  MPI_Bcast(numbers, large, MPI_INT, 2, MPI_COMM_WORLD);
  REQUIRE(numbers[large - 1] == 2 + large - 1);
}

int main(int argc, char** argv) {
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  wildcards_and_probes(rank);
  MPI_Barrier(MPI_COMM_WORLD);
  synchronous_ring(rank);
  collectives(rank);
  printf("rank %d passed\n", rank);
  return MPI_Finalize();
}
