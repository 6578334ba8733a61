#include <gtest/gtest.h>

#include "backends/http/documents.h"
#include "backends/http/refusal.h"
#include "backends/http/reply_reader.h"
#include "backends/http/signatures.h"
#include "backends/retry.h"
#include "backends/s3.h"
#include "crypto/base64.h"
#include "crypto/hash.h"
#include "fixtures.h"

namespace strewfs::http {
namespace {

using namespace std::chrono_literals;

std::string signature_of(const Request& request, std::string_view service, const char* secret_key) {
  const std::string header = sign_v4(request, to_hex(sha256(request.body.value_or(ByteView()))),
                                     {.region = "us-east-1", .service = service},
                                     Secret("AKIDEXAMPLE"), Secret(secret_key));
  return header.substr(header.rfind('=') + 1);
}

// The vectors of AWS's Signature Version 4 test suite.
TEST(SigV4, matches_the_published_test_suite) {
  const auto sign = [](const char* method, const char* path, const Query& query) {
    const Headers headers = {{"host", "example.amazonaws.com"}, {"x-amz-date", "20150830T123600Z"}};
    return signature_of({.method = method, .path = path, .query = query, .headers = headers},
                        "service", "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY");
  };
  EXPECT_EQ(sign("GET", "/", {}),
            "5fa00fa31553b73ebf1942676e86291e8372ff2a2260956d9b8aae1d763fbf31");
  EXPECT_EQ(sign("POST", "/", {}),
            "5da7c1a2acd57cee7505fc6676e4e544621c30862966e37dddb68e92efbe5d6b");
  EXPECT_EQ(sign("GET", "/", {{"Param2", "value2"}, {"Param1", "value1"}}),
            "b97d918cfa904a5beff61c982a1b6f458b799221646efd99d3219ec94cdf2500");
  EXPECT_EQ(sign("GET", "/\u1234", {}),
            "8318018e0b0f223aa2bbf98705b62bb787dc9c0e678f255a891fd03141be5d85");
}

// The examples of the S3 reference, "Authenticating Requests: Using the Authorization Header".
TEST(SigV4, matches_the_published_s3_examples) {
  const auto sign = [](Request request) {
    request.headers["host"] = "examplebucket.s3.amazonaws.com";
    request.headers["x-amz-date"] = format_compact_date(1'369'353'600);
    request.headers["x-amz-content-sha256"] = to_hex(sha256(request.body.value_or(ByteView())));
    return signature_of(request, "s3", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY");
  };
  EXPECT_EQ(sign({.path = "/test.txt", .headers = {{"range", "bytes=0-9"}}}),
            "f0e8bdb87c964420e857bd35b5d6ed310bd44f0170aba48dd91039c6036bdb41");
  EXPECT_EQ(sign({.method = "PUT",
                  .path = "/test$file.text",
                  .headers = {{"date", format_date(1'369'353'600)},
                              {"x-amz-storage-class", "REDUCED_REDUNDANCY"}},
                  .body = as_bytes("Welcome to Amazon S3.")}),
            "98ad721746da40c64f1a55b78f14c238d841ea1380cd77a1b5971af0ece108bd");
  EXPECT_EQ(sign({.path = "/", .query = {{"max-keys", "2"}, {"prefix", "J"}}}),
            "34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7");
}

TEST(S3Address, has_the_bucket_in_the_host_only_where_that_works) {
  const auto locate = [](const char* bucket, const char* endpoint, S3Addressing addressing = {}) {
    const Url url = locate_bucket(
        {.bucket = bucket, .endpoint = endpoint, .region = "eu-west-1", .addressing = addressing});
    EXPECT_TRUE(url.origin.ends_with("://" + url.host));
    return url.origin + url.path;
  };
  EXPECT_EQ(locate("b", ""), "https://b.s3.eu-west-1.amazonaws.com");
  EXPECT_EQ(locate("a.b", ""), "https://s3.eu-west-1.amazonaws.com/a.b");
  EXPECT_EQ(locate("b", "", S3Addressing::kPath), "https://s3.eu-west-1.amazonaws.com/b");
  EXPECT_EQ(locate("b", "http://s3.test:9"), "http://s3.test:9/b");
  EXPECT_EQ(locate("b", "http://s3.test:9", S3Addressing::kVirtualHost), "http://b.s3.test:9");
}

TEST(Syntax, keeps_a_path_as_text) {
  EXPECT_EQ(encode_path(parse_url("https://h//a b/c%20d/100%/é/").path),
            "/a%20b/c%20d/100%25/%C3%A9");
  EXPECT_EQ(path_of_href("/a%20b/?#/"), "/a b/?#");
  EXPECT_EQ(path_of_href("https://h:8/a%20b/"), "/a b");
  EXPECT_TRUE(path_of_href("https://h/a#b").ends_with("/a#b"));
  EXPECT_EQ(encode_query({{"prefix", "a&b=c/"}}), "prefix=a%26b%3Dc%2F");
}

TEST(Syntax, gives_each_host_one_spelling) {
  EXPECT_EQ(parse_url("HTTPS://h:443/p").origin, "https://h");
  EXPECT_EQ(parse_url("https://h:80").host, "h:80");
  EXPECT_EQ(parse_url("http://[0:0:0:0:0:0:0:1]:9/").host_name, "[::1]");
  EXPECT_EQ(parse_url("http://[fe80::1%25eth0]:9/p").origin, "http://[fe80::1%25eth0]:9");
  for (const char* text : {"", "h/p", "ftp://h", "http://me@h", "http://h:x", "http://h/?q"}) {
    EXPECT_THROW(parse_url(text), Error) << text;
  }
}

TEST(Syntax, decodes_base64_of_any_padding_and_refuses_the_rest) {
  for (const std::string_view text : {"", "a", "ab", "abc"}) {
    EXPECT_EQ(from_base64(to_base64(as_bytes(text))), text);
  }
  for (const char* text : {"abc", "a$cd", "===="}) EXPECT_FALSE(from_base64(text)) << text;
}

constexpr std::string_view kS3Page =
    "<ListBucketResult><Contents><Key>a&amp;b/log/1</Key><Size>7</Size></Contents>"
    "<Contents><Key>a&amp;b/log/.DS_Store</Key></Contents><IsTruncated>true</IsTruncated>"
    "<NextContinuationToken>next</NextContinuationToken></ListBucketResult>";
constexpr std::string_view kAzurePage =
    "<EnumerationResults><Blobs><Blob><Name>a&amp;b/log/1</Name><Properties>"
    "<Content-Length>7</Content-Length></Properties></Blob></Blobs>"
    "<NextMarker>next</NextMarker></EnumerationResults>";
constexpr std::string_view kDavListing = R"(<multistatus xmlns="DAV:" xmlns:x="other:">
  <d:response xmlns:d="DAV:"><d:href>https://h/v/log/%31</d:href>
    <d:propstat><d:prop><d:getcontentlength/></d:prop><d:status>HTTP/1.1 404 No</d:status></d:propstat>
    <d:propstat><d:prop><x:getcontentlength>9</x:getcontentlength>
      <d:getcontentlength>7</d:getcontentlength></d:prop><d:status>HTTP/1.1 200 OK</d:status></d:propstat>
  </d:response>
  <response><href>/v/log/</href><propstat><prop><resourcetype><collection/></resourcetype>
    <quota-used-bytes>3</quota-used-bytes></prop><status>HTTP/1.1 200 OK</status></propstat></response>
</multistatus>)";

TEST(Listings, give_our_objects_and_the_way_on) {
  for (const Page& page : {parse_s3_page(feed_of(kS3Page), "a&b/", "log"),
                           parse_azure_page(feed_of(kAzurePage), "a&b/", "log")}) {
    ASSERT_EQ(page.objects.size(), 1);
    EXPECT_EQ(page.objects[0].name, "log/1");
    EXPECT_EQ(page.objects[0].size_bytes, 7);
    EXPECT_EQ(page.next_token, "next");
  }
}

TEST(Listings, of_webdav_are_read_by_namespace) {
  const std::vector<DavMember> members = parse_dav_members(feed_of(kDavListing));
  ASSERT_EQ(members.size(), 1);
  EXPECT_EQ(members[0].leaf, "1");
  EXPECT_EQ(members[0].size_bytes, 7);
  EXPECT_FALSE(parse_dav_space(kDavListing));
}

TEST(Listings, lose_no_entry_wherever_their_pieces_end) {
  std::string s3 = "<ListBucketResult><IsTruncated>true</IsTruncated>";
  std::string azure = "<?xml version='1.0'?><EnumerationResults><Blobs>";
  std::string dav = "\xEF\xBB\xBF<D:multistatus xmlns:D='DAV:'>";
  constexpr std::size_t kCount = 2000;
  constexpr auto kDavEntry =
      "<D:response><D:href>/log/{}</D:href><D:propstat><D:prop>{}</D:prop>"
      "<D:status>HTTP/1.1 200 OK</D:status></D:propstat></D:response>\n";
  for (std::size_t i = 0; i < kCount; ++i) {
    s3 += fmt::format("<Contents><Key>log/{0}</Key><Size>{0}</Size></Contents>", i);
    azure += fmt::format(
        "<Blob><Name>log/{0}</Name><Properties><Content-Length>{0}</Content-Length></Properties></"
        "Blob>",
        i);
    dav += fmt::format(kDavEntry, i, "");
  }
  s3 += "<NextContinuationToken>next</NextContinuationToken></ListBucketResult>";
  azure += "</Blobs><NextMarker>next</NextMarker></EnumerationResults>";
  dav += fmt::format(kDavEntry, "", "<D:resourcetype><D:collection/></D:resourcetype>");
  for (const std::size_t size : {1, 7, 4099, 1 << 20}) {
    const auto in_pieces = [size](std::string_view xml) -> Feed {
      return [=](const ListingSink& sink) {
        for (std::size_t at = 0; at < xml.size(); at += size) sink(xml.substr(at, size));
      };
    };
    for (const Page& page :
         {parse_s3_page(in_pieces(s3), "", "log"), parse_azure_page(in_pieces(azure), "", "log")}) {
      ASSERT_EQ(page.objects.size(), kCount);
      for (std::size_t i = 0; i < kCount; ++i) EXPECT_EQ(page.objects[i].size_bytes, i);
      EXPECT_EQ(page.next_token, "next");
    }
    EXPECT_EQ(parse_dav_members(in_pieces(dav + "</D:multistatus>")).size(), kCount);
    EXPECT_THROW(parse_dav_members(in_pieces(dav)), PassingError);
  }
}

TEST(Listings, are_refused_when_cut_anywhere) {
  const auto expect_refused = [](std::string_view whole, const auto& parse) {
    for (std::size_t size = 0; size < whole.size(); ++size) {
      EXPECT_EQ(fault_of([&] { parse(whole.substr(0, size)); }), Fault::kUnavailable) << size;
    }
  };
  expect_refused(kS3Page, [](std::string_view xml) { parse_s3_page(feed_of(xml), "a&b/", "log"); });
  expect_refused(kAzurePage,
                 [](std::string_view xml) { parse_azure_page(feed_of(xml), "a&b/", "log"); });
  expect_refused(kDavListing, [](std::string_view xml) { parse_dav_members(feed_of(xml)); });
}

TEST(Listings, are_refused_when_they_may_be_incomplete_or_of_something_else) {
  for (const char* xml : {"<html/>", "<ListBucketResult/>", R"(<multistatus xmlns="DAV:"/>)",
                          "<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>"}) {
    EXPECT_THROW(parse_s3_page(feed_of(xml), "", "log"), PassingError) << xml;
    EXPECT_THROW(parse_azure_page(feed_of(xml), "", "log"), PassingError) << xml;
    EXPECT_THROW(parse_dav_members(feed_of(xml)), PassingError) << xml;
  }
  EXPECT_THROW(parse_s3_page(feed_of(kS3Page), "other/", "log"), PassingError);
}

// Bytes 3 and 4 of an object, from a reply that comes a byte at a time.
std::string read_window(int status, const Headers& headers, std::string_view body) {
  Bytes out(2);
  const Request request{.window = Window{.offset = 3, .out = out}};
  ReplyReader reader(request);
  reader.take_head(status, headers);
  for (std::size_t i = 0; i < body.size(); ++i) reader.take_body(as_bytes(body.substr(i, 1)));
  return std::string(as_text(out).substr(0, reader.finish().window_bytes));
}

TEST(ReplyReader, finds_the_range_in_whatever_part_was_sent) {
  EXPECT_EQ(read_window(206, {{"content-range", "bytes 3-4/7"}}, "34"), "34");
  EXPECT_EQ(read_window(206, {{"content-range", "bytes 2-5/*"}}, "2345"), "34");
  EXPECT_EQ(read_window(200, {{"content-length", "7"}}, "0123456"), "34");
  EXPECT_EQ(read_window(200, {{"content-range", "bytes 3-4/7"}, {"content-length", "2"}}, "34"),
            "34");
  EXPECT_EQ(
      read_window(200, {{"content-range", "bytes 3-4/7"}, {"content-length", "7"}}, "0123456"),
      "34");
  EXPECT_EQ(read_window(503, {{"content-length", "7"}}, "failure"), "");
  EXPECT_THROW(read_window(206, {{"content-range", "bytes 4-5/7"}}, "45"), PassingError);
  EXPECT_THROW(read_window(206, {{"content-length", "2"}}, "34"), PassingError);
  EXPECT_THROW(read_window(200, {{"content-type", "Text/HTML"}}, "<html>"), PassingError);
}

TEST(ReplyReader, stops_endless_headers_and_bodies) {
  const Request request;
  const std::string piece(kKiB, 'x');
  ReplyReader headers(request);
  ReplyReader body(request);
  for (int i = 0; i < 65; ++i) {
    headers.count_header(piece.size());
    body.take_body(as_bytes(piece));
  }
  EXPECT_TRUE(headers.stopped() && body.stopped());
  EXPECT_THROW(headers.finish(), PassingError);
  EXPECT_EQ(body.finish().body.size(), kSmallReplyBytes);
}

// Time passes only by sleeping.
class SteppedClock final : public Clock {
 public:
  Instant now() override { return Instant(elapsed); }
  Timestamp calendar() override { return {}; }
  void sleep_for(Duration duration) override { elapsed += duration; }
  void wait_until(std::condition_variable& /*signal*/, std::unique_lock<std::mutex>& /*lock*/,
                  Instant deadline) override {
    elapsed = deadline.time_since_epoch();
  }

  Duration elapsed{};
};

class Waiting : public testing::Test {
 protected:
  std::optional<Fault> retried(Duration timeout, const std::function<void()>& attempt) {
    return fault_of([&] {
      Retrier(timeout, clock).run(Retrier::Access::kRead, call, [&] {
        ++attempts;
        attempt();
      });
    });
  }

  SteppedClock clock;
  Call call{clock};
  int attempts = 0;
};

TEST_F(Waiting, retries_end_within_the_timeout_even_if_each_attempt_moves_bytes) {
  const auto fault = retried(2s, [&] {
    call.note_progress();
    throw PassingError("busy");
  });
  EXPECT_EQ(fault, Fault::kUnavailable);
  EXPECT_GE(attempts, 5);
  EXPECT_LT(clock.elapsed, 2s);
}

TEST_F(Waiting, a_retry_comes_no_sooner_than_the_server_asks) {
  const Response throttled{.status = 429, .retry_after = 7s};
  const Response busy{.status = 503, .retry_after = 5s};
  const auto fault = retried(30s, [&] {
    if (attempts < 3) fail_by_status(attempts == 1 ? throttled : busy);
  });
  EXPECT_EQ(fault, std::nullopt);
  EXPECT_GE(clock.elapsed, 12s);
  EXPECT_LT(clock.elapsed, 13s);
}

TEST_F(Waiting, nothing_is_retried_that_is_final_or_cancelled_or_too_far_off) {
  EXPECT_EQ(retried(30s, [] { fail_by_status({.status = 403}); }), Fault::kDenied);
  EXPECT_EQ(retried(30s, [] { fail_by_status({.status = 507}); }), Fault::kFull);
  EXPECT_EQ(retried(30s, [] { throw PassingError("busy", 1h); }), Fault::kUnavailable);
  const auto cancel = [&] {
    call.cancel();
    throw PassingError("busy");
  };
  EXPECT_EQ(retried(30s, cancel), Fault::kUnavailable);
  EXPECT_EQ(attempts, 4);
  EXPECT_EQ(clock.elapsed, 0s);
}

// Calls that share one backend.
class Holding : public testing::Test {
 protected:
  using Access = Retrier::Access;

  // Returns the error's message, if there is one.
  std::string ask(const std::function<void()>& server, Access access = Access::kRead) {
    Call call(clock);
    try {
      retrier.run(access, call, [&] {
        ++requests;
        server();
      });
      return "";
    } catch (const Error& error) {
      return error.what();
    }
  }

  void ask_each_second(Duration until, const std::function<void()>& server) {
    for (; clock.elapsed < until; clock.elapsed += 1s) ask(server);
  }

  static void accept() {}
  static void refuse_login() { throw LoginRefused("the credentials were refused"); }

  SteppedClock clock;
  bool are_credentials_new = false;
  Retrier retrier{30s, clock, [this] { return std::exchange(are_credentials_new, false); }};
  int requests = 0;
};

TEST_F(Holding, refused_logins_grow_rare_and_new_credentials_are_tried_at_once) {
  ask_each_second(1min, refuse_login);
  EXPECT_EQ(requests, 4);
  ask_each_second(30min, refuse_login);
  EXPECT_EQ(requests, 7);
  EXPECT_NE(ask(accept).find("not tried again before"), std::string::npos);
  are_credentials_new = true;
  clock.elapsed += 1s;
  EXPECT_EQ(ask(accept), "");
  EXPECT_EQ(ask(accept), "");
}

TEST_F(Holding, logins_that_fail_together_count_once_and_only_one_tries_again) {
  ask([&] {
    ask(refuse_login);
    refuse_login();
  });
  clock.elapsed += 2s;
  EXPECT_EQ(ask([&] { EXPECT_NE(ask(accept), ""); }), "");
  EXPECT_EQ(requests, 3);
}

TEST_F(Holding, a_login_that_is_refused_for_writes_alone_goes_on_reading) {
  for (; clock.elapsed < 1min; clock.elapsed += 1s) {
    ask(refuse_login, Access::kWrite);
    EXPECT_EQ(ask(accept), "");
  }
  EXPECT_EQ(requests, 60 + 4);
}

TEST_F(Holding, a_named_wait_holds_for_every_call) {
  EXPECT_NE(ask([] { throw PassingError("busy", 300s); }, Access::kWrite).find("left alone until"),
            std::string::npos);
  ask_each_second(270s, accept);
  EXPECT_EQ(requests, 1);
  clock.elapsed = 280s;
  EXPECT_EQ(ask(accept), "");
  EXPECT_EQ(clock.elapsed, 300s);
}

TEST_F(Holding, a_server_that_keeps_failing_gets_single_attempts_until_it_works) {
  const auto busy = [] { throw PassingError("busy"); };
  for (int calls = 0; calls < 3; ++calls) ask(busy);
  requests = 0;
  ask(busy);
  EXPECT_EQ(requests, 1);
  ask(accept);
  ask(busy);
  EXPECT_EQ(requests, 2 + 12);
}

TEST_F(Waiting, the_upload_limit_holds_and_its_waits_are_progress) {
  Pacer pacer(1'000'000, clock);
  for (std::size_t left = 3'000'000; left > 0;) left -= pacer.admit(left, call);
  EXPECT_NEAR(std::chrono::duration<double>(clock.elapsed).count(), 3, 0.02);
  EXPECT_EQ(call.last_progress(), clock.now());
}

}  // namespace
}  // namespace strewfs::http
