"""The agreement report in a window."""

import re

from qtpy.QtCore import Qt
from qtpy.QtGui import QTextOption
from qtpy.QtWidgets import QDialog, QHBoxLayout, QListWidget, QTextBrowser, QWidget


class ReportWindow(QDialog):
    """Shows `page`, with a list of its `sections` (title by anchor) to jump to."""

    def __init__(self, parent: QWidget, page: str, sections: dict[str, str]) -> None:
        super().__init__(parent)
        self.setWindowTitle("Agreement between MRSI readers")
        self._anchors = list(sections)
        self.contents, self.browser = QListWidget(), QTextBrowser()
        self.contents.addItems(["Summary", *sections.values()])
        self.contents.setFixedWidth(self.contents.sizeHintForColumn(0) + 24)
        self.contents.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.browser.setStyleSheet("QTextBrowser { background: white; color: #1a1a1a; }")
        self.browser.setWordWrapMode(QTextOption.WrapMode.WordWrap)
        # Qt reads the unit rem as zero.
        style, end, body = page.partition("</style>")
        style = re.sub(r"([\d.]+)rem", lambda size: f"{16 * float(size[1]):.0f}px", style)
        self.browser.setHtml(style + end + body)
        layout = QHBoxLayout(self)
        layout.addWidget(self.contents)
        layout.addWidget(self.browser, 1)
        screen = parent.screen().availableGeometry()
        self.resize(min(1250, screen.width() - 60), screen.height() - 90)
        self.contents.currentRowChanged.connect(self._jump)

    def _jump(self, row: int) -> None:
        if row > 0:
            self.browser.scrollToAnchor(self._anchors[row - 1])
        else:
            self.browser.verticalScrollBar().setValue(0)
