// The parts of the FUSE adapter that need no mount.
#include <gtest/gtest.h>

#include <thread>

#include "fuse/mount_options.h"
#include "fuse/thread_quota.h"

namespace strewfs {
namespace {

TEST(MountOptions, OnlyWhatConcernsTheKernelIsPassedOn) {
  EXPECT_EQ(libfuse_options({.options = {"rw", "relatime", "_netdev", "x-systemd.automount", "dev",
                                         "allow_other"},
                             .read_only = true}),
            "subtype=strewfs,default_permissions,noatime,ro,dev,allow_other");
}

TEST(MountOptions, AConfigsPathCannotAddAnOption) {
  EXPECT_TRUE(
      libfuse_options({.source = R"(/a\,allow_other)"}).ends_with(R"(,fsname=/a\\\,allow_other)"));
}

TEST(MountOptions, AnUnknownOneIsRefusedByName) {
  try {
    check_mount_options({"rw", "alow_other"});
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.fault(), Fault::kUsage);
    EXPECT_NE(std::string(error.what()).find("\"alow_other\""), std::string::npos);
  }
}

TEST(ThreadQuota, AJobBeyondTheQuotaFreesItsThreadAndRunsLater) {
  ThreadQuota quota(1);
  std::string order;
  quota.run([&] {
    std::thread([&] { quota.run([&] { order += "second "; }); }).join();
    order += "first ";
  });
  quota.run([&] { order += "third"; });
  EXPECT_EQ(order, "first second third");
}

}  // namespace
}  // namespace strewfs
