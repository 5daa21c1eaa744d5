/* MPI programs for four ranks, of which the argument chooses one. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REQUIRE(holds) \
  ((holds) ? 0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #holds), MPI_Abort(MPI_COMM_WORLD, 1)))

enum { ranks = 4, large = 300000, status_after_error = 3 };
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

static void messages(int rank) {
  wildcards_and_probes(rank);
  MPI_Barrier(MPI_COMM_WORLD);
  synchronous_ring(rank);
  collectives(rank);
}

/* It prints a line for each round, until there is a file named "enough". */
static void until_told(int rank) {
  for (int enough = 0; !enough; MPI_Bcast(&enough, 1, MPI_INT, 0, MPI_COMM_WORLD)) {
    messages(rank);
    enough = access("enough", F_OK) == 0;
    REQUIRE(rank != 0 || (puts("round") >= 0 && fflush(stdout) == 0));
  }
}

/* Each rank uses the window of the one opposite, which is on the other host. */
static void window(int rank, int dynamic) {
  const int other = (rank + (ranks / 2)) % ranks;
  MPI_Aint starts[ranks] = {0};
  MPI_Win shared;
  if (dynamic) {
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &shared);
    MPI_Win_attach(shared, sums, sizeof sums);
    MPI_Get_address(sums, &starts[rank]);
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_AINT, starts, 1, MPI_AINT, MPI_COMM_WORLD);
  } else {
    MPI_Win_create(sums, sizeof sums, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &shared);
  }
  for (int index = 0; index < large; ++index) numbers[index] = rank * index;
  MPI_Win_fence(0, shared);
  MPI_Put(numbers, large, MPI_INT, other, starts[other], large, MPI_INT, shared);
  MPI_Win_fence(0, shared);
  for (int index = 0; index < large; ++index) REQUIRE(sums[index] == other * index);
  MPI_Get(numbers, large - 1, MPI_INT, other, starts[other] + (MPI_Aint)sizeof(int), large - 1, MPI_INT,
          shared);
  MPI_Win_fence(MPI_MODE_NOSUCCEED, shared);
  for (int index = 1; index < large; ++index) REQUIRE(numbers[index - 1] == rank * index);

  const int one = 1;
  int before = 0;
  for (int count = 0; count < 50; ++count) {
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, shared);
    MPI_Fetch_and_op(&one, &before, MPI_INT, 0, starts[0], MPI_SUM, shared);
    MPI_Win_unlock(0, shared);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, shared);
  MPI_Get(&before, 1, MPI_INT, 0, starts[0], 1, MPI_INT, shared);
  MPI_Win_unlock(0, shared);
  REQUIRE(before == 50 * ranks);
  MPI_Win_free(&shared);
}

/* In place of MPI_ERRORS_ARE_FATAL, whose message Open MPI 4 may damage on its way to mpirun. */
/* NOLINTNEXTLINE(readability-non-const-parameter): MPI fixes the signature. */
static void leave(MPI_Comm* communicator, int* error, ...) {
  (void)communicator;
  printf("MPI error %d\n", *error);
  REQUIRE(fflush(stdout) == 0);
  _exit(status_after_error);
}

/* The last rank prints its process id and stops, while the first has a message for it. */
static void stop(int rank) {
  int number = rank;
  MPI_Errhandler handler;
  MPI_Comm_create_errhandler(leave, &handler);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == ranks - 1) {
    printf("%d\n", getpid());
    REQUIRE(fflush(stdout) == 0 && raise(SIGSTOP) == 0);
    MPI_Recv(&number, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Send(&number, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
  } else if (rank == 0) {
    sleep(1);
    MPI_Send(&number, 1, MPI_INT, ranks - 1, 0, MPI_COMM_WORLD);
    MPI_Recv(&number, 1, MPI_INT, ranks - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  /* So that the other ranks do not spin meanwhile. */
  MPI_Request request;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done;) usleep(10000);
}

static long resident_bytes(void) {
  char line[256] = "";
  FILE* const status = fopen("/proc/self/statm", "r");
  if (status == NULL || fgets(line, sizeof line, status) == NULL || fclose(status) != 0) abort();
  return strtol(line + strcspn(line, " "), NULL, 10) * getpagesize();
}

static void unexpected(int rank) {
  enum { count = 50000 };
  for (int round = 0; round < 2 && (rank == 0 || rank == ranks - 1); ++round) {
    /* The first round is short, and only sets things up. */
    const long many = round == 0 ? 100 : count;
    const long before = resident_bytes();
    for (long index = 0; index <= many && rank != 0; ++index)
      MPI_Send(&index, 1, MPI_LONG, 0, index == many, MPI_COMM_WORLD);
    long got = 0;
    if (rank == 0) MPI_Recv(&got, 1, MPI_LONG, ranks - 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 0 && round == 1) printf("bytes each: %ld\n", (resident_bytes() - before) / count);
    for (long index = 0; index < many && rank == 0; ++index) {
      MPI_Recv(&got, 1, MPI_LONG, ranks - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      REQUIRE(got == index);
    }
    rank == 0 ? MPI_Send(NULL, 0, MPI_INT, ranks - 1, 2, MPI_COMM_WORLD)
              : MPI_Recv(NULL, 0, MPI_INT, 0, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
}

int main(int argc, char** argv) {
  int rank = 0;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const char* const name = argc > 1 ? argv[1] : "messages";
  if (strcmp(name, "stop") == 0) {
    stop(rank);
  } else if (strcmp(name, "until-told") == 0) {
    until_told(rank);
  } else if (strcmp(name, "unexpected") == 0) {
    unexpected(rank);
  } else if (strstr(name, "window") != NULL) {
    window(rank, strcmp(name, "dynamic-window") == 0);
  } else {
    messages(rank);
  }
  printf("rank %d passed\n", rank);
  return MPI_Finalize();
}
