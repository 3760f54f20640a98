"""Writes the PDFs beside this file. Needs reportlab and pillow."""

from pathlib import Path

from PIL import Image, ImageDraw
from reportlab.lib.utils import ImageReader
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfgen.canvas import Canvas

HERE = Path(__file__).parent
SENTENCE = "The sluice gate opens at dawn."
JAPANESE_FONT = "HeiseiMin-W3"


def start(name: str, password: str | None = None) -> Canvas:
    return Canvas(str(HERE / name), invariant=True, encrypt=password)


def main() -> None:
    for name, password in [("note.pdf", None), ("encrypted.pdf", "secret")]:
        note = start(name, password)
        note.drawString(72, 720, SENTENCE)
        note.save()

    pdfmetrics.registerFont(UnicodeCIDFont(JAPANESE_FONT))
    pages = start("pages.pdf")
    pages.drawString(72, 720, "Grüße from the café.")
    pages.drawString(72, 700, "A second line.")
    pages.showPage()
    pages.showPage()
    pages.setFont(JAPANESE_FONT, 12)
    pages.drawString(72, 720, "水門は夜明けに開く。")
    pages.save()

    picture = Image.new("L", (200, 40), "white")
    ImageDraw.Draw(picture).text((10, 10), SENTENCE, "black")
    scan = start("scan.pdf")
    scan.drawImage(ImageReader(picture), 72, 680)
    scan.save()


if __name__ == "__main__":
    main()
