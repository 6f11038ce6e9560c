#include <criterion/criterion.h>

#include "base/alloc.h"
#include "base/url.h"

/* What stands between two `|` must be masked, and nothing else. */
static void expect_masked(const char *marked)
{
    char *text = alloc_copy(marked);
    char *expected = alloc_copy(marked);
    size_t size = 0;
    for (bool secret = false; *marked; marked++) {
        secret ^= *marked == '|';
        if (*marked != '|') {
            text[size] = *marked;
            expected[size++] = (char)(secret ? '*' : *marked);
        }
    }
    text[size] = expected[size] = '\0';
    for (int pass = 0; pass < 2; pass++) {
        url_mask(text, size);
        cr_expect_str_eq(text, expected);
    }
    free(text);
    free(expected);
}

Test(url, passwords_and_tokens)
{
    expect_masked("Error: https://bob:|hunter2|@store.invalid/ckpt failed");
    expect_masked("'postgresql+psycopg2://bob:|p@ss/w#rd?|@db.invalid:5432/runs'");
    expect_masked("mysql://bob:|a/b|@db/runs and redis://:|pw|@cache:6379/0");
    expect_masked("mongodb://bob:|12345|@a.invalid:1,b.invalid:2/x");
    expect_masked("postgresql://bob:|2024#a|@db/runs and mysql://bob:|1234/a|@db/runs");
    expect_masked("<postgresql://bob:|a<b>c|@db/runs>");
    expect_masked("postgresql://bob:|a@x.y#b|@db/runs and mysql://r:|a@b.c/d|@db/x");
    expect_masked("https://bob:|2024/a|@h.invalid/x and https://bob:|12345?a|@h.invalid/x");
    expect_masked("amqp://u:|p\"a|@h/ and [\"http://h:80\",\"bob@mail.invalid\"]");
    expect_masked("git+https://|ghp_abc|@github.invalid/org/repo@main");
    expect_masked("https://|0123456789abcdef0123:x-oauth-basic|@git.invalid");
    expect_masked("s3://|AKIA0123456789ABCDEF:ab/cd+ef|@bucket/key");
    expect_masked("http://a:|b|@one.invalid,http://c:|d|@two.invalid");
    expect_masked("{\"url\":\"https:\\/\\/bob:|pw|@host.invalid\\/x\"}");
    expect_masked("POST https://hooks.slack.com/services/|T0/B0/xyz|: 404");
}

Test(url, signed_queries)
{
    expect_masked("https://b.invalid/k?X-Amz-Credential=|AK%2F2025|&X-Amz-Expires=60&"
                  "X-Amz-Security-Token=|a/b=|&X-Amz-Signature=|0f|");
    expect_masked("with url: /k?AWSAccessKeyId=|AK|&Signature=|a%3D| (Caused by");
    expect_masked("(https://g.invalid/o?X-Goog-Signature=|0f|).");
    expect_masked("https://a.invalid/c?sv=2024-11-04&sp=r&amp;sig=|a%2Bb|");
    expect_masked("\"/o?alt=media\\u0026access_token=|ya29.a|\"");
    expect_masked("https://a.invalid/?next=https%3A%2F%2Fb.invalid%2F%3Fsig%3D|abc|");
    expect_masked("https://a.invalid/#id_token=|abc|");
    expect_masked("https://a.invalid/?t=|0123456789abcdef0123456789abcdef|&page=2");
    expect_masked("jdbc:sqlserver://db:1433;user=bob;password=|pw|;encrypt=true");
    expect_masked("AccountName=data;AccountKey=|a/b==|;EndpointSuffix=x");
}

Test(url, with_no_scheme)
{
    expect_masked("cannot reach bob:|hunter2|@store.invalid/ckpt: refused");
    expect_masked("proxy='bob:|hunter2|@10.0.0.1:3128' and (bob:|hunter2|@db)");
    expect_masked("bob:|p@ss!w|@db/runs bob:|a/b+c|@db.invalid/runs bob:|123456|@db/runs");
    expect_masked("bob@corp.invalid:|pw|@proxy:8080 root:|pw|@tcp(db:3306)/runs");
    expect_masked("a:1,bob:|pw|@db/x,eve:|pw|@[::1]:80");
    expect_masked("https://a.invalid/?proxy=bob:|pw|@b.invalid:3128");
    expect_masked("b.invalid/key?X-Amz-Signature=|0f|&X-Amz-Expires=60");
    expect_masked("Max retries exceeded with url: /key?X-Amz-Signature=|0f| (Caused by");
}

Test(url, inside_another_url)
{
    expect_masked("https://a.invalid/?next=https%3A%2F%2Fbob%3A|hunter2|%40b.invalid%2Fx&page=2");
    expect_masked("https://a.invalid/?next=https%3a//bob%3a|p%2540ss|%40b.invalid/x");
    expect_masked("/go?u=s3%253A%252F%252Fbob%253A|pw|%2540b.invalid");
    expect_masked("/go?proxy=bob%3A|pw|%40b.invalid%3A3128");
    expect_masked("https://a.invalid/?user=bob%40mail.invalid&glob=%2A 100%");
}

Test(url, other_uses_of_the_at_sign_stay)
{
    expect_masked("git@host.invalid:repo git@host.invalid:org/repo@feature/x a @ b a@b @ :@");
    expect_masked("bob@mail.invalid mailto:bob@mail.invalid From:bob@mail.invalid");
    expect_masked("image:tag@sha256:0f1e registry.invalid:5000/image:1.2@sha256:0f1e");
    expect_masked("cuda:0@node-7 worker:12@node-7:29500 12:30@home train.py:1234@main");
    expect_masked("x[1:n]@w x[:,0]@w.T std::sort@plt libc.so.6:memcpy@GLIBC_2.14");
    expect_masked("npm:left-pad@1.3.0 uses:checkout@v4 node-7:/data/a@b.c/d recall:top@10");
    expect_masked("bob@node-7:~/runs$ a:1,b:2,bob@mail.invalid");
}

/* Each would take hours if some part of the search began anew at every repetition. */
Test(url, long_words_take_linear_time, .timeout = 60)
{
    static const char *const pieces[] = {"a:b@c/", "a:b@",  "@a",  "=a", "%25",
                                         "25",     "://a:", "?a=", "<@"};
    enum { SIZE = 1 << 20 };
    char *text = alloc(SIZE);
    for (size_t i = 0; i < COUNT_OF(pieces); i++) {
        for (size_t at = 0; at < SIZE; at++) {
            text[at] = pieces[i][at % strlen(pieces[i])];
        }
        text[0] = '%';
        memcpy(text + SIZE - sizeof " a:b@c", " a:b@c", sizeof " a:b@c");
        url_mask(text, SIZE - 1);
        cr_expect_str_eq(text + SIZE - sizeof "a:*@c", "a:*@c");
    }
    free(text);
}

Test(url, text_that_was_cut)
{
    expect_masked("cannot reach https://bob:|hunt|");
    expect_masked("cannot reach https://bob:|hunt| ... refused");
    expect_masked("cloning https://|ghp_0123456|");
    expect_masked("pires=60&X-Amz-Signature=|0f|");
}

Test(url, what_is_no_secret_stays)
{
    expect_masked("https://host.invalid:8443/a@b?revision=main&page=2");
    expect_masked("http://[::1]:8080");
    expect_masked("cannot reach http://node-7:29500.");
    expect_masked("cannot parse tcp://node-7:None");
    expect_masked("abfss://data@account.invalid/x ssh://git@host.invalid/x bob@mail.invalid");
    expect_masked("pass use_auth_token=True, or max_tokens=5; why? key=3");
    expect_masked("://");
    expect_masked("");
}
