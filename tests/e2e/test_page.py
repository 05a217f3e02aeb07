"""report.html in a real browser."""

import pytest
from support.browser import Browser
from support.logs import failure, made_up, write_sweep

HOSTILE = '"><img src="missing.png"><script>document.title="ran"</script>'


def test_the_page_shows_everything_and_asks_for_nothing(shell):
    rows = {
        "Opt_FB": [made_up(0.4, 0.9, seed=seed) for seed in (0, 1)],
        "FLX": [made_up(0.8, 0.9, seed=seed) for seed in (0, 1)],
        HOSTILE: made_up(),
        "EAS": failure(),
    }
    write_sweep(shell.folder / "Logs", rows)
    assert shell.halograph("report --check").fails("1 run has no result").code == 3
    page, control = shell.folder / "report.html", shell.folder / "control.html"
    control.write_text(page.read_text() + HOSTILE)
    with Browser(shell.folder / "profile") as browser:
        assert (shell.folder / "missing.png").as_uri() in browser.open(control)
        assert [url for url in browser.open(page) if not url.startswith("data:")] == [page.as_uri()]
        assert browser.evaluate("document.title") == "Halograph report"
        text = browser.evaluate("document.body.innerText")
        for words in (HOSTILE, "does not hold", "0.50× as fast", "Rank 1 was killed"):
            assert words in text
        assert browser.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 4
        assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")
        headings = browser.evaluate("[...document.querySelectorAll('h2')].map(h => h.id)")
        assert headings[:2] == ["speedups", "claims"]
        widths = "[...document.querySelectorAll('.bar')].slice(0, 2).map(b => b.offsetWidth)"
        measured, published = browser.evaluate(widths)
        assert measured / published == pytest.approx(0.5 / 1.79, rel=0.05)
        browser.open(page, width=380)
        assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")
        first = browser.evaluate("document.querySelector('code').textContent")
        assert first.startswith("halograph train --dataset g --method full-batch")
