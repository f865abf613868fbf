"""All the faces in a clip, and the choice of one."""

from itertools import combinations

import cv2
import numpy as np

from lipray.config.crop import FaceChoice
from lipray.errors import Reason, VideoError
from lipray.units import FPS
from lipray.vision.networks import FaceFinder, same_place
from lipray.vision.picture import Picture
from lipray.vision.reel import Reel
from lipray.vision.track import Track

SEARCH_INTERVAL = 2 * FPS  # for newcomers
CELL_PIXELS, CELL_CHANGE = 16, 32  # nobody has come in unless some cell has changed by so many grey levels
BLANK = 10  # grey levels between the darkest cell and the brightest
HEAD_CENTRE, HEAD_RADIUS = -60j, 130
LOST_SEARCH_INTERVAL, THOROUGH_SEARCH_INTERVAL = 4, 12  # while a face is missing
SPEAKING_SHARE = 0.15  # of the frames, in which the lips move


class Scene:
    def __init__(self, finder: FaceFinder, reel: Reel, max_gap: int, first_frame: int) -> None:
        self._finder = finder
        self._reel = reel
        self._max_gap = max_gap
        self._first_frame = first_frame
        self._tracks: list[Track] = []
        self._live: list[Track] = []
        self._searched = np.empty((0, 0), np.uint8)
        self.frames = 0
        self.faces = 0
        """The most seen at once."""

    def add(self, picture: Picture) -> None:
        index = self.frames
        self.frames += 1
        for track in self._live:
            track.follow(index, picture)
        lost = [track for track in self._live if track.last < index]
        self._search_if_due(index, picture, lost)
        self._reunite(index, picture, lost)
        self._live = [track for track in self._live if index - track.last <= self._max_gap]
        visible = self._visible(index)
        self.faces = max(self.faces, len(visible))
        if len(self._tracks) > 1:
            for track in (self._tracks[0], *visible):
                track.watch_lips()

    def _visible(self, index: int) -> list[Track]:
        return [track for track in self._live if track.last == index]

    def _search_if_due(self, index: int, picture: Picture, lost: list[Track]) -> None:
        absences = [index - track.last - 1 for track in lost] if self._live else [index]
        if any(frames % THOROUGH_SEARCH_INTERVAL == 0 or frames == self._max_gap for frames in absences):
            self._search(index, picture, thorough=True)
        elif any(frames % LOST_SEARCH_INTERVAL == 0 for frames in absences) or (
            index % SEARCH_INTERVAL == FPS - 1 and self._has_changed(picture)
        ):
            self._search(index, picture, thorough=False)

    def _has_changed(self, picture: Picture) -> bool:
        """Since the last search, and apart from the heads being followed."""
        now = picture.thumbnail(CELL_PIXELS)
        if now.shape != self._searched.shape:
            return True
        rows, columns = np.nonzero(cv2.absdiff(now, self._searched) > CELL_CHANGE)
        cells = columns + 1j * rows - complex(now.shape[1] - 1, now.shape[0] - 1) / 2
        points = cells * CELL_PIXELS / picture.height
        for track in self._live:
            points = points[abs(points - track.pose.at(HEAD_CENTRE)) > HEAD_RADIUS * abs(track.pose.scale)]
        return len(points) > 0

    def _search(self, index: int, picture: Picture, thorough: bool) -> None:
        self._searched = picture.thumbnail(CELL_PIXELS)
        if np.ptp(self._searched) < BLANK:
            return
        visible = self._visible(index)
        for found in self._finder.searches(picture, thorough):
            for face in sorted(found, key=lambda face: -abs(face.pose.scale)):
                if any(same_place(face.pose, track.pose) for track in visible):
                    continue
                pose = self._finder.confirm(picture, face)
                if pose and not any(same_place(pose, track.pose) for track in visible):
                    track = Track(self._finder, self._reel, index, picture, pose)
                    track.filming = not self._tracks  # the first and largest face is nearly always the one
                    for tracks in (visible, self._live, self._tracks):
                        tracks.append(track)
            if visible:
                return

    def _reunite(self, index: int, picture: Picture, lost: list[Track]) -> None:
        """A face that turned up after another was lost may be that one, and the newer track then goes."""
        for track in lost:
            for newcomer in self._visible(index):
                if newcomer.first > track.last:
                    track.resume(index, picture, newcomer.pose)
        for older, newer in combinations(self._visible(index), 2):
            if newer in self._live and same_place(older.pose, newer.pose):
                self._live.remove(newer)
                if newer.first == index:
                    self._tracks.remove(newer)

    @property
    def deserted(self) -> bool:
        """Whether no face is left that has been there all along."""
        return self.frames > self._max_gap and all(self._long_gap(track) for track in self._live)

    def _long_gap(self, track: Track) -> range | None:
        ends = range(track.first), range(track.last + 1, self.frames)
        return next((gap for gap in ends if len(gap) > self._max_gap), None)

    def choose(self, choice: FaceChoice) -> Track:
        """A face that is there throughout."""
        if self.deserted:
            raise self._refusal(max(self._tracks, key=lambda track: track.seen, default=None))
        track = self.favourite(choice, self.frames)
        if self._long_gap(track):
            raise self._refusal(track)
        return track

    def favourite(self, choice: FaceChoice, before: int) -> Track:
        """Among the faces that came before a frame, however long they stayed."""
        if not (tracks := [track for track in self._tracks if track.first < before]):
            raise self._refusal(None)
        if isinstance(choice, int):
            return self._nth_from_left(choice)
        speakers = [track for track in self._speakers() if track in tracks] if choice == "speaking" else []
        return max(
            speakers or tracks, key=lambda track: (not self._long_gap(track), track.face_pixels * track.seen)
        )

    def _speakers(self) -> list[Track]:
        talk = {track: track.lips.moving for track in self._tracks}
        talk = {track: frames for track, frames in talk.items() if frames > SPEAKING_SHARE * track.seen}
        return [track for track, frames in talk.items() if frames > 0.4 * max(talk.values())]

    def usurped(self, track: Track, index: int) -> bool:
        """Whether someone else's face is where this one would be."""
        others = (other for other in self._tracks if other is not track and other.sees(index))
        return any(same_place(other.pose_at(index), track.pose_at(index)) for other in others)

    def _nth_from_left(self, number: int) -> Track:
        at_start = [track for track in self._tracks if track.first <= self._max_gap]
        if number > len(at_start):
            message = f"there is no face {number}: the clip starts with {len(at_start)}; choose another."
            raise VideoError(Reason.NO_FACE, message)
        return sorted(at_start, key=lambda track: track.poses[0].origin.real)[number - 1]

    def _refusal(self, track: Track | None) -> VideoError:
        gap = (track and self._long_gap(track)) or range(self.frames)
        start, stop = ((self._first_frame + frame) / FPS for frame in (gap.start, gap.stop))
        if track is None:
            return VideoError(
                Reason.NO_FACE,
                f"no face found from {start:g} to {stop:g} s. If one comes later, give a start; "
                "if the video shows the mouth alone, set data.crop.mode to mouth (--cropped).",
            )
        return VideoError(
            Reason.NO_FACE,
            f"the face is hidden, absent or someone else's from {start:g} to {stop:g} s. "
            "Give a start and an end that leave this out, or raise data.crop.max_gap_seconds.",
        )
